# A policy to replay against access.log, which is made up.
version: 1
rules:
  - name: api
    match: {path: /api/*}
    key: ip
    rate: 60/min
  - name: login
    match: {method: POST, path: /login}
    key: ip
    algorithm: sliding_log
    rate: 5/15m
    count_status: [401]
