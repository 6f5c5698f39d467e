apiVersion: v1
kind: Service
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  selector: {app.kubernetes.io/name: headgate}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: api, port: 8081, targetPort: api}
