# yaml-language-server: $schema=../../policy/schema.json
# Five wrong passwords in 15 minutes lock an address out. Correct ones are free.
version: 1
rules:
  - name: login
    match: {method: POST, path: /login}
    key: ip
    algorithm: sliding_log
    rate: 5/15m
    count_status: [401, 403]
    block_for: 15m
