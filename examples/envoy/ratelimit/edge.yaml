# Limits for the descriptors that ../envoy.yaml sends.
domain: edge
refusals: free # a refused request uses up none of its other limits
descriptors:
  # Each client address: 60 a minute, and up to 10 at once.
  - key: remote_address
    rate_limit: {algorithm: token_bucket, unit: minute, requests_per_unit: 60, burst: 10}

  # Each client address on the login route: 5 in any 15 minutes.
  - key: generic_key
    value: login
    descriptors:
      - key: remote_address
        rate_limit: {algorithm: sliding_log, period: 15m, requests_per_unit: 5}

  # Each API key: a quota for the calendar month.
  - key: api_key
    rate_limit: {period: month, requests_per_unit: 100000}
