# An Ingress whose requests Headgate is asked about.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://headgate.default.svc.cluster.local:8081/v1/auth/ingress-nginx?host=$host
    nginx.ingress.kubernetes.io/auth-proxy-set-headers: default/headgate-headers
spec:
  ingressClassName: nginx
  rules:
    - host: shop.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: shop, port: {number: 3000}}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: headgate-headers
data:
  X-Headgate-Token: the value of --api-token
