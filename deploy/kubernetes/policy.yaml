# Running pods take up a change once the kubelet has synced the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: headgate-policy
  labels: {app.kubernetes.io/name: headgate}
data:
  policy.yaml: |
    version: 1
    # List the ingress controller's addresses. Otherwise all clients share them, and their counters.
    # trusted_proxies: [10.0.0.0/8]
    rules:
      - name: default
        key: ip
        rate: 60/min
        burst: 10
