{{- range .Values.extraManifests }}
---
{{ tpl . $ }}
{{- end }}
