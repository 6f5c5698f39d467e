# yaml-language-server: $schema=../../policy/schema.json
# An LLM gateway: charge an estimate of the tokens, then what the response reports.
version: 1
rules:
  - name: tokens
    match: {method: POST, path: /v1/*}
    key: header.authorization
    rate: 100_000/min
    cost: 2000
    cost_from_response: [X-Input-Tokens, X-Output-Tokens]
  - name: streams
    match: {method: POST, path: /v1/*}
    key: header.authorization
    algorithm: concurrency
    max: 8
