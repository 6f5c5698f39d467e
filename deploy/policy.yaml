# A starting policy: 60 requests a minute for each address, 10 of them at once.
# "headgate validate policy.yaml" checks it. A running server takes up a change within 2 s.
version: 1

# Behind a load balancer, list it here. Otherwise all clients share its address, and one counter.
# trusted_proxies: [10.0.0.0/8]

rules:
  - name: default
    key: ip
    rate: 60/min
    burst: 10
