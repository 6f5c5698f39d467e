# Envoy on port 10000, in front of an application on port 3000, asking Headgate:
#
#   headgate serve --grpc 127.0.0.1:8083 --envoy-config examples/envoy/ratelimit
#   envoy -c examples/envoy/envoy.yaml
static_resources:
  listeners:
    - name: edge
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                # Without this, remote_address is whatever X-Forwarded-For claims.
                # Behind a load balancer, also set xff_num_trusted_hops.
                use_remote_address: true
                # Other spellings of a path must not slip past its route.
                normalize_path: true
                merge_slashes: true
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {path_separated_prefix: /login, case_sensitive: false}
                          route:
                            cluster: app
                            rate_limits:
                              - actions:
                                  - remote_address: {}
                              - actions:
                                  - generic_key: {descriptor_value: login}
                                  - remote_address: {}
                        - match: {prefix: /}
                          route:
                            cluster: app
                            rate_limits:
                              - actions:
                                  - remote_address: {}
                              - actions:
                                  - request_headers: {header_name: x-api-key, descriptor_key: api_key}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 0.020s
                      # When Headgate is down, requests pass unlimited. With true they
                      # get 500. When only the store is down, Headgate still answers.
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: headgate}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      type: STATIC
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}

    - name: headgate
      type: STATIC
      connect_timeout: 0.25s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      health_checks:
        - timeout: 1s
          interval: 2s
          unhealthy_threshold: 2
          healthy_threshold: 1
          grpc_health_check: {service_name: ratelimit}
      load_assignment:
        cluster_name: headgate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8083}
