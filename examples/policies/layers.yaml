# yaml-language-server: $schema=../../policy/schema.json
# Four layers: a rate, requests in flight, a fleet shedder and a worker shedder.
version: 1
priorities:
  - {priority: low, match: {header.x-mode: test}}
  - {priority: critical, match: {method: POST, path: /charges}}
shedders:
  fleet: {capacity: 1000, reserved: 20%}
  worker: {capacity: 100, ramp: 2m, mode: shadow}
rules:
  - name: rate
    key: header.x-api-key
    rate: 100/s
    burst: 500
  - name: in-flight
    key: header.x-api-key
    algorithm: concurrency
    max: 20
