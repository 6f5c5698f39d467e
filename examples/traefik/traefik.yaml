# Traefik asks Headgate about each request, then passes it to the application.
# The middleware is in dynamic.yaml.
#
#   headgate serve --listen=off
#   cd examples/traefik && traefik --configFile traefik.yaml
#
# When Headgate is down, requests are REFUSED with 500.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8000
    # Behind a load balancer, list it here and in the policy's trusted_proxies,
    # and set trustForwardHeader in dynamic.yaml.
    # forwardedHeaders: {trustedIPs: [10.0.0.0/8]}

providers:
  file:
    filename: dynamic.yaml
