# yaml-language-server: $schema=../../policy/schema.json
# A vendor allows 100 calls a second. Any tenant may use them all, until others want theirs.
version: 1
rules:
  - name: vendor
    rate: 100/s
    fair_by: header.x-tenant
