# policy.yaml with a smaller burst, to try --against.
version: 1
rules:
  - name: api
    match: {path: /api/*}
    key: ip
    rate: 60/min
    burst: 20
  - name: login
    match: {method: POST, path: /login}
    key: ip
    algorithm: sliding_log
    rate: 5/15m
    count_status: [401]
