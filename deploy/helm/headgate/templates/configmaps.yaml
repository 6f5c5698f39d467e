{{- if not .Values.policyConfigMap }}
---
apiVersion: v1
kind: ConfigMap
{{ include "headgate.metadata" (list . "-policy" dict) }}
data:
  {{- merge (dict "policy.yaml" .Values.policy) .Values.policyFiles | toYaml | nindent 2 }}
{{- end }}
{{- if and .Values.envoy.enabled .Values.envoy.config }}
---
apiVersion: v1
kind: ConfigMap
{{ include "headgate.metadata" (list . "-envoy" dict) }}
data:
  {{- toYaml .Values.envoy.config | nindent 2 }}
{{- end }}
