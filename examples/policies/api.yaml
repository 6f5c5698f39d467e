# yaml-language-server: $schema=../../policy/schema.json
# A public API with plans: a rate for each key, and a quota by the calendar month.
version: 1
trusted_proxies: [10.0.0.0/8]
cors_origins: [https://app.example.com]
rules:
  - name: api
    match: {path: /api/*}
    key: header.x-api-key
    rate: 10/s
    burst: 100
    overrides:
      # Whatever authenticates the request must set X-Plan, and drop the client's.
      - {match: {header.x-plan: pro}, rate: 100/s, burst: 1000}
      - {match: {header.x-plan: internal}, unlimited: true}
  - name: monthly
    match: {path: /api/*}
    key: header.x-api-key
    algorithm: fixed_window
    rate: 100_000/month
    timezone: Europe/Berlin
    on_failure: allow
    overrides:
      - {match: {header.x-plan: [pro, internal]}, unlimited: true}
  # An invented key gets a fresh counter, so bound each address as well.
  - name: address
    except: {path: /healthz}
    key: ip
    rate: 200/s
    burst: 2000
