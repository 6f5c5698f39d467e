# yaml-language-server: $schema=../../policy/schema.json
# A free account: 10 requests a second, and 250 a day.
version: 1
rules:
  - name: second
    key: header.x-api-key
    rate: 10/s
  - name: day
    key: header.x-api-key
    algorithm: fixed_window
    rate: 250/day
