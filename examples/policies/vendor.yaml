# yaml-language-server: $schema=../../policy/schema.json
# In front of a vendor that takes five requests a second and no bursts.
version: 1
rules:
  - name: vendor
    algorithm: leaky_bucket
    rate: 5/s
    queue: 50
    max_delay: 10s
