apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: headgate}
