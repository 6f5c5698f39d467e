# Entries for the controller's ConfigMap, which turn Headgate's 403 back into the real refusal.
#
#   kubectl -n ingress-nginx patch configmap ingress-nginx-controller --patch-file controller-config.yaml
#
# If the controller is installed with Helm, put them under controller.config instead.
data:
  location-snippet: |
    error_page 403 = @headgate_refused;
    auth_request_set $hg_status    $upstream_http_x_headgate_status;
    auth_request_set $hg_body      $upstream_http_x_headgate_body;
    auth_request_set $hg_type      $upstream_http_x_headgate_content_type;
    auth_request_set $hg_retry     $upstream_http_retry_after;
    auth_request_set $hg_policy    $upstream_http_ratelimit_policy;
    auth_request_set $hg_state     $upstream_http_ratelimit;
    auth_request_set $hg_origin    $upstream_http_access_control_allow_origin;
    auth_request_set $hg_cookies   $upstream_http_access_control_allow_credentials;
    auth_request_set $hg_expose    $upstream_http_access_control_expose_headers;
    add_header RateLimit-Policy $hg_policy always;
    add_header RateLimit        $hg_state  always;
  server-snippet: |
    location @headgate_refused {
        types {}
        default_type "";
        add_header Content-Type                     $hg_type    always;
        add_header Retry-After                      $hg_retry   always;
        add_header RateLimit-Policy                 $hg_policy  always;
        add_header RateLimit                        $hg_state   always;
        add_header Access-Control-Allow-Origin      $hg_origin  always;
        add_header Access-Control-Allow-Credentials $hg_cookies always;
        add_header Access-Control-Expose-Headers    $hg_expose  always;
        if ($hg_status = 400) { return 400 $hg_body; }
        if ($hg_status = 403) { return 403 $hg_body; }
        if ($hg_status = 503) { return 503 $hg_body; }
        if ($hg_status) { return 429 $hg_body; }
        return 403;
    }
