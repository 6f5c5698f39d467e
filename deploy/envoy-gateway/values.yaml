# Values for Envoy Gateway's own chart, which then runs Headgate as its rate limit service.
global:
  images:
    ratelimit:
      image: example.com/headgate:v0.1.0 # where you pushed it
# If you use global rate limits already, you have the rest.
config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis-system.svc.cluster.local:6379
