apiVersion: apps/v1
kind: Deployment
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: headgate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: headgate}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8081"}
    spec:
      automountServiceAccountToken: false
      # The Service would otherwise add variables of its own that start with HEADGATE_.
      enableServiceLinks: false
      # Longer than the drain's delay and timeout together.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: headgate}
      containers:
        - name: headgate
          image: headgate
          args: [serve]
          env:
            - {name: HEADGATE_POLICY, value: /etc/headgate/policy.yaml}
            - {name: HEADGATE_LISTEN, value: ":8080"}
            # Your application's Service, as in http://app:3000. Without one, admitted requests get 200.
            - {name: HEADGATE_UPSTREAM, value: ""}
            - {name: HEADGATE_API, value: ":8081"}
            - {name: HEADGATE_API_TOKEN_FILE, value: /run/headgate/api-token}
            - {name: HEADGATE_REDIS_FILE, value: /run/headgate/redis-url}
            # A pod that starts during an outage of Redis cannot count the others. Keep it equal to replicas.
            - {name: HEADGATE_NODES, value: "3"}
            - {name: HEADGATE_DRAIN_DELAY, value: 5s}
            - {name: HEADGATE_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8080}
            - {name: api, containerPort: 8081}
          # Neither depends on Redis, so an outage takes no pod out of service.
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            # Room for counters at --max-memory (256 MiB), and as much garbage again.
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/headgate, readOnly: true}
            - {name: secrets, mountPath: /run/headgate, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: headgate-policy}
        - name: secrets
          secret: {secretName: headgate}
