{{/* The name leaves room for the suffixes of the Services. */}}
{{- define "headgate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-headgate" .Release.Name) (contains "headgate" .Release.Name) }}
{{- default $name .Values.fullnameOverride | trunc 56 | trimSuffix "-" }}
{{- end }}

{{- define "headgate.selector" -}}
app.kubernetes.io/name: headgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headgate.labels" -}}
{{ include "headgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* An object's metadata. It takes the root context, a suffix for the name, and further labels. */}}
{{- define "headgate.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ printf "%s%s" (include "headgate.name" $root) (index . 1) | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- merge (include "headgate.labels" $root | fromYaml) (index . 2) | toYaml | nindent 4 }}
{{- end }}

{{/* The flag that names the shared store: redis, postgres, or nothing. */}}
{{- define "headgate.store" -}}
{{- if .Values.store.redis.secret }}redis{{ else if .Values.store.postgres.secret }}postgres{{ end }}
{{- end }}

{{/* The keys of Secrets that the pods read, by the flag that takes the file. */}}
{{- define "headgate.secretFiles" -}}
{{- $files := dict }}
{{- with include "headgate.store" . }}
  {{- $_ := set $files . (get $.Values.store .) }}
  {{- if $.Values.store.hashKey.secret }}{{ $_ := set $files (printf "%s-secret" .) $.Values.store.hashKey }}{{ end }}
{{- end }}
{{- if and .Values.api.enabled .Values.api.token.secret }}{{ $_ := set $files "api-token" .Values.api.token }}{{ end }}
{{- if .Values.admin.enabled }}{{ $_ := set $files "admin-token" .Values.admin.token }}{{ end }}
{{- toYaml $files }}
{{- end }}

{{/* The pods' volumes, by name. Each is mounted at /etc/headgate/NAME. */}}
{{- define "headgate.volumes" -}}
policy:
  configMap: {name: {{ .Values.policyConfigMap | default (printf "%s-policy" (include "headgate.name" .)) | quote }}}
{{- range $flag, $from := include "headgate.secretFiles" . | fromYaml }}
{{ $flag }}:
  secret:
    secretName: {{ $from.secret | quote }}
    items: [{key: {{ $from.key | quote }}, path: value}]
{{- end }}
{{- with .Values.envoy }}{{ if .enabled }}
{{- if not .xds.address }}
envoy:
  configMap: {name: {{ .configMap | default (printf "%s-envoy" (include "headgate.name" $)) | quote }}}
{{- else if .xds.tlsSecret }}
xds-tls:
  secret: {secretName: {{ .xds.tlsSecret | quote }}}
{{- end }}
{{- if .tlsSecret }}
grpc-tls:
  secret: {secretName: {{ .tlsSecret | quote }}}
{{- end }}
{{- end }}{{ end }}
{{- end }}
