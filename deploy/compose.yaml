# Headgate on Redis: HEADGATE_API_TOKEN=... docker compose -f deploy/compose.yaml up --build
name: headgate

services:
  headgate:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      HEADGATE_POLICY: /etc/headgate/policy.yaml
      HEADGATE_REDIS: redis://redis:6379
      HEADGATE_API: ":8081"
      HEADGATE_API_TOKEN: ${HEADGATE_API_TOKEN:?choose a token for the decision API}
      # Without an upstream, admitted requests get 200.
      HEADGATE_UPSTREAM: ${HEADGATE_UPSTREAM:-}
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8081:8081
    volumes:
      # The folder, since a mounted file stays as it was when an editor replaces it.
      - .:/etc/headgate:ro
    depends_on:
      redis: {condition: service_healthy}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than --drain-timeout.
    stop_grace_period: 30s
    restart: unless-stopped

  redis:
    image: redis:8
    # Eviction would reset limits. The append-only file keeps quotas through a restart.
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, noeviction, --appendonly, "yes"]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
    restart: unless-stopped

volumes:
  redis:
