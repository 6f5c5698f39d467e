# Values for Headgate's chart: a global rate limit at Istio's ingress gateway.
# Install them in the gateway's namespace, since an EnvoyFilter selects pods only there.
replicaCount: 2
proxy: {enabled: false}
store:
  redis: {secret: headgate}
envoy:
  enabled: true
  ratelimitMetrics: true
  config:
    ingress.yaml: |
      domain: ingress
      descriptors:
        - key: remote_address
          rate_limit: {unit: minute, requests_per_unit: 60}

extraManifests:
  - |
    apiVersion: networking.istio.io/v1alpha3
    kind: EnvoyFilter
    {{ include "headgate.metadata" (list . "" dict) }}
    spec:
      workloadSelector:
        labels: {istio: ingressgateway}
      configPatches:
        # The gateway asks Headgate about each request.
        - applyTo: HTTP_FILTER
          match:
            context: GATEWAY
            listener:
              filterChain:
                filter:
                  name: envoy.filters.network.http_connection_manager
                  subFilter: {name: envoy.filters.http.router}
          patch:
            operation: INSERT_BEFORE
            value:
              name: envoy.filters.http.ratelimit
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                domain: ingress
                timeout: 0.05s
                failure_mode_deny: false
                enable_x_ratelimit_headers: DRAFT_VERSION_03
                rate_limit_service:
                  transport_api_version: V3
                  grpc_service:
                    envoy_grpc:
                      {{- $host := printf "%s.%s.svc.cluster.local" (include "headgate.name" .) .Release.Namespace }}
                      cluster_name: outbound|8083||{{ $host }}
                      authority: {{ $host }}
        # It describes the request by the client's address.
        - applyTo: VIRTUAL_HOST
          match: {context: GATEWAY}
          patch:
            operation: MERGE
            value:
              rate_limits:
                - actions: [{remote_address: {}}]
