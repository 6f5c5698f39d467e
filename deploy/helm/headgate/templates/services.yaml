# The proxy has a Service of its own, so that opening it to the world opens nothing else.
apiVersion: v1
kind: Service
{{ include "headgate.metadata" (list . "" (dict "app.kubernetes.io/component" "internal")) }}
spec:
  selector:
    {{- include "headgate.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics, appProtocol: http}
    {{- if .Values.api.enabled }}
    - {name: api, port: 8081, targetPort: api, appProtocol: http}
    {{- end }}
    {{- if .Values.envoy.enabled }}
    - {name: grpc, port: 8083, targetPort: grpc, appProtocol: {{ if .Values.envoy.tlsSecret }}tls{{ else }}grpc{{ end }}}
    {{- end }}
{{- if .Values.proxy.enabled }}
{{- with .Values.proxy.service }}
---
apiVersion: v1
kind: Service
{{ include "headgate.metadata" (list $ "-proxy" (dict "app.kubernetes.io/component" "proxy")) }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  {{- with .externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "headgate.selector" $ | nindent 4 }}
  ports:
    - {name: http, port: {{ int .port }}, targetPort: http}
{{- end }}
{{- end }}
