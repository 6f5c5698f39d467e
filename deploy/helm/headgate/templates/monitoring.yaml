{{- /* The two files are links to those in deploy/. "helm package" copies them in. */}}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "headgate.metadata" (list . "" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "headgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: internal
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "headgate.metadata" (list . "" .Values.alerts.labels) }}
spec:
  groups:
    {{- (.Files.Get "files/prometheus-alerts.yaml" | fromYaml).groups | required "files/prometheus-alerts.yaml holds no alerts: is it still a link?" | toYaml | nindent 4 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "headgate.metadata" (list . "-dashboard" .Values.dashboard.labels) }}
data:
  headgate.json: {{ .Files.Get "files/grafana-dashboard.json" | mustFromJson | toJson | quote }}
{{- end }}
