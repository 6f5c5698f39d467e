{{/* Refuses values that are each valid, and cannot work together. */}}
{{- define "headgate.check" -}}
{{- with .Values }}
{{- if not (or .proxy.enabled .api.enabled .envoy.enabled) }}
  {{- fail "there is nothing to serve: set proxy.enabled, api.enabled or envoy.enabled" }}
{{- else if and .store.redis.secret .store.postgres.secret }}
  {{- fail "give store.redis.secret or store.postgres.secret, not both" }}
{{- else if and .store.hashKey.secret (not (include "headgate.store" $)) }}
  {{- fail "store.hashKey needs store.redis.secret or store.postgres.secret" }}
{{- else if and .autoscaling.enabled (not (include "headgate.store" $)) }}
  {{- fail "autoscaling needs store.redis.secret or store.postgres.secret: without a shared store, each new pod would raise every limit" }}
{{- else if and .autoscaling.enabled (gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas)) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- else if and .autoscaling.enabled (not (or (dig "requests" "cpu" "" .resources) (dig "limits" "cpu" "" .resources))) }}
  {{- fail "autoscaling needs resources.requests.cpu" }}
{{- else if and .api.enabled (eq (empty .api.token.secret) (not .api.open)) }}
  {{- fail "the API's callers can spend or block any key: give either api.token.secret, or api.open if the network keeps others out" }}
{{- else if and .admin.enabled (not .admin.token.secret) }}
  {{- fail "admin.enabled needs admin.token.secret" }}
{{- else if and .policyConfigMap .policyFiles }}
  {{- fail "with policyConfigMap, put the policyFiles in that ConfigMap" }}
{{- else if and .envoy.enabled (ne 1 (len (compact (list .envoy.config .envoy.configMap .envoy.xds.address)))) }}
  {{- fail "envoy.enabled needs exactly one of envoy.config, envoy.configMap and envoy.xds.address" }}
{{- else if and .envoy.requireClientCertificate (not .envoy.tlsSecret) }}
  {{- fail "envoy.requireClientCertificate needs envoy.tlsSecret" }}
{{- end }}
{{- end }}
{{- end }}
