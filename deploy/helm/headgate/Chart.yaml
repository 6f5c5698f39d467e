apiVersion: v2
name: headgate
description: A rate limiter as a reverse proxy, a decision API and a rate limit service for Envoy
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.25.0-0"
home: https://github.com/headgate/headgate
keywords: [rate-limit, envoy, istio, proxy]
