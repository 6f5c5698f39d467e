rules:
  - name: api
    match: {path: /api/*}
    key: ip
    rate: 1/min
