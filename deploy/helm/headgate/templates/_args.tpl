{{/* The flags of "headgate serve", one a line. */}}
{{- define "headgate.flags" -}}
--policy=/etc/headgate/policy/policy.yaml
--listen={{ ternary ":8080" "off" .Values.proxy.enabled }}
{{- if and .Values.proxy.enabled .Values.proxy.upstream }}
--upstream={{ .Values.proxy.upstream }}
{{- end }}
--api={{ ternary ":8081" "off" .Values.api.enabled }}
{{- if and .Values.api.enabled .Values.api.open }}
--api-open
{{- end }}
{{- if .Values.admin.enabled }}
--admin=127.0.0.1:8082
{{- end }}
--metrics=:9090
{{- range $flag, $_ := include "headgate.secretFiles" . | fromYaml }}
--{{ $flag }}-file=/etc/headgate/{{ $flag }}/value
{{- end }}
{{- if .Values.envoy.enabled }}
{{ include "headgate.envoyFlags" .Values.envoy }}
{{- end }}
{{- /* A pod that starts during an outage of the store cannot count the others. */}}
{{- if not .Values.autoscaling.enabled }}
--nodes={{ max 1 .Values.replicaCount }}
{{- end }}
--store-timeout={{ .Values.store.timeout }}
--on-failure={{ .Values.store.onFailure }}
--max-memory={{ .Values.maxMemory }}
--drain-delay={{ int .Values.drain.delaySeconds }}s
--drain-timeout={{ int .Values.drain.timeoutSeconds }}s
--log-format=json
--log-level={{ .Values.logLevel }}
{{- end }}

{{- define "headgate.envoyFlags" -}}
--grpc=:8083
{{- /* Envoy keeps its connections, so new pods would otherwise stay idle for a day. */}}
--grpc-max-connection-age=5m
{{- if .xds.address }}
--envoy-xds={{ .xds.address }}
--envoy-xds-node={{ .xds.node }}
--envoy-healthy=with-config
{{- with .xds.serverName }}
--envoy-xds-server-name={{ . }}
{{- end }}
{{- if .xds.tlsSecret }}
--envoy-xds-ca=/etc/headgate/xds-tls/ca.crt
--envoy-xds-cert=/etc/headgate/xds-tls/tls.crt
--envoy-xds-key=/etc/headgate/xds-tls/tls.key
{{- end }}
{{- else }}
--envoy-config=/etc/headgate/envoy
{{- end }}
{{- if .tlsSecret }}
--grpc-tls-cert=/etc/headgate/grpc-tls/tls.crt
--grpc-tls-key=/etc/headgate/grpc-tls/tls.key
{{- end }}
{{- if .requireClientCertificate }}
--grpc-tls-client-ca=/etc/headgate/grpc-tls/ca.crt
{{- end }}
{{- if .ratelimitMetrics }}
--envoy-ratelimit-metrics
{{- end }}
{{- end }}
