http:
  middlewares:
    # Traefik relays a refusal whole, but cannot give Headgate's headers to an
    # admitted client. It waits 30 s for an answer, so keep max_delay below that.
    headgate:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/auth
        trustForwardHeader: false
        maxResponseBodySize: 65536

    # With --api-token, give the router [add-token, headgate, drop-token].
    add-token:
      headers:
        customRequestHeaders: {X-Headgate-Token: "the token"}
    drop-token:
      headers:
        customRequestHeaders: {X-Headgate-Token: ""}

  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [headgate]
      service: app

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
