# docs/kubernetes.md explains these.

image:
  repository: headgate # where you pushed it
  tag: "" # the chart's appVersion by default
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# Without a shared store, each of several pods admits its share of every limit.
replicaCount: 1

# The text of the policy, as from --set-file policy=policy.yaml. Running pods take up a change.
policy: |
  version: 1
  # List the ingress controller's addresses. Otherwise all clients share them, and their counters.
  # trusted_proxies: [10.0.0.0/8]
  rules:
    - name: default
      key: ip
      rate: 60/min
      burst: 10
# Files that the policy names, by name. They are put beside it.
policyFiles: {}
# A ConfigMap of your own with a policy.yaml, in place of those two.
policyConfigMap: ""

# The reverse proxy, at the Service NAME-proxy.
proxy:
  enabled: true
  upstream: "" # such as http://app:3000; without one, admitted requests get 200
  service:
    type: ClusterIP
    port: 80
    annotations: {}
    externalTrafficPolicy: "" # Local keeps clients' addresses behind a LoadBalancer or a NodePort

# The decision API and forward-auth, at NAME:8081.
api:
  enabled: false
  token: {secret: "", key: api-token}
  open: false # serve it with no token

# The console and the admin API, on the pods' loopback: kubectl port-forward deployment/NAME 8082.
admin:
  enabled: false
  token: {secret: "", key: admin-token}

# Envoy's rate limit service, at NAME:8083. Give one of config, configMap and xds.address.
envoy:
  enabled: false
  config: {} # the text of each file, by name
  configMap: ""
  xds:
    address: ""
    node: default
    serverName: ""
    tlsSecret: "" # with ca.crt, tls.crt and tls.key, for mutual TLS
  tlsSecret: "" # with tls.crt and tls.key
  requireClientCertificate: false # signed by the ca.crt of tlsSecret
  ratelimitMetrics: false # serve envoyproxy/ratelimit's metrics too

# Where the pods share their counters: a Secret that holds the URL of Redis, or of PostgreSQL.
store:
  redis: {secret: "", key: redis-url}
  postgres: {secret: "", key: postgres-url}
  # Keys the hashes that stand for keys in the store.
  hashKey: {secret: "", key: hash-key}
  timeout: 100ms
  onFailure: local

# A pod that is told to stop goes on serving for the delay, so that it leaves the Services
# first. Requests in flight then have the timeout to finish.
drain:
  delaySeconds: 5
  timeoutSeconds: 25

autoscaling:
  enabled: false # needs a shared store
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 60

# Made when there are several pods.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. Their labels are what your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

logLevel: info
# The most memory for counters. Leave twice that and 256Mi in the limit below.
maxMemory: 256MiB
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 768Mi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podAnnotations: {}
podLabels: {}
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # by default the pods prefer different nodes

# Any other flags of "headgate serve". They win over the chart's.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Other objects to install, each as the text of a template.
extraManifests: []
