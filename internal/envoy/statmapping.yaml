# Gives the names and labels that envoyproxy/ratelimit and Envoy Gateway serve by default.
mappings:
  # The domain and the first two levels of a rule are labels. Deeper levels are added up.
  - match: '^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)(?:\.([^.]*)(?s:\..*)?)?\.([a-z_]+)$'
    match_type: regex
    name: ratelimit_service_rate_limit_${4}
    labels: {domain: $1, key1: $2, key2: $3}
  - match: ratelimit.service.call.should_rate_limit.*
    name: ratelimit_service_should_rate_limit_error
    labels: {err_type: $1}
  - match: ratelimit_server.*.total_requests
    name: ratelimit_service_total_requests
    labels: {grpc_method: $1}
  - match: ratelimit_server.*.response_time
    name: ratelimit_service_response_time_seconds
    scale: 0.001 # from milliseconds
    labels: {grpc_method: $1}
