# Add this file to rule_files. docs/operating.md says what to do about each alert.
groups:
  - name: headgate
    rules:
      - record: job_rule_outcome:headgate_decisions:rate5m
        expr: |
          sum by (job, rule, outcome) (rate(headgate_decisions_total[5m]))
          or sum by (job, rule, outcome) (rate(headgate_envoy_decisions_total[5m]))

      - alert: HeadgateStoreDegraded
        expr: headgate_store_degraded == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is failing to use its store, so its failure modes decide."

      # This also catches a store that fails now and then, and a node that is overloaded.
      - alert: HeadgateDegradedCalls
        expr: |
          rate(headgate_degraded_requests_total[5m])
            > 0.01 * sum without (outcome) (rate(headgate_requests_total[5m]))
          or rate(headgate_envoy_degraded_calls_total[5m])
            > 0.01 * sum without (result) (rate(headgate_envoy_calls_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Failure modes decide more than 1% of the calls on {{ $labels.instance }}."

      - alert: HeadgateWriteBackDropped
        expr: increase(headgate_write_back_skipped_total{reason="dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} had no memory left for an outage's charges, so the store will not get them all."

      - alert: HeadgateStateNotSaved
        expr: headgate_state_unsaved_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its state directory. A restart would lose the last {{ $value | humanizeDuration }}."

      - alert: HeadgateReloadFailed
        expr: headgate_policy_last_reload_successful == 0 or headgate_envoy_last_reload_successful == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a bad policy or Envoy config, and enforces an older one."

      - alert: HeadgateXDSDisconnected
        expr: headgate_envoy_xds_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its xDS server, so it hears of no change to the limits."

      - alert: HeadgateJWTKeysStale
        expr: headgate_jwt_last_key_load_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load the keys that verify JWTs, so a new key will not work there."

      - alert: HeadgateTableStale
        expr: headgate_table_last_load_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load the table {{ $labels.table }}, so changes to it are not in force."

      - alert: HeadgateTotalsDropped
        expr: increase(headgate_meter_dropped_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no memory for more totals, so some use will not be billed."

      - alert: HeadgateEventsDelayed
        expr: headgate_events_oldest_pending_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been unable to deliver an event for {{ $value | humanizeDuration }}."

      - alert: HeadgateEventsDropped
        expr: increase(headgate_events_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops events: {{ $labels.reason }}."

      - alert: HeadgateEvictions
        expr: increase(headgate_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at --max-memory, and forgets counters early."

      - alert: HeadgateNumberUnreadable
        expr: sum by (job, rule, number) (increase(headgate_number_fallbacks_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} cannot read some customers' {{ $labels.number }}, and gives them its own."

      # A rule with no history counts as having refused nothing.
      - alert: HeadgateRefusalSurge
        expr: |
          job_rule_outcome:headgate_decisions:rate5m{outcome="refused"} > 1
          and job_rule_outcome:headgate_decisions:rate5m{outcome="refused"}
            > ignoring (outcome) group_left () 0.1 * sum without (outcome) (job_rule_outcome:headgate_decisions:rate5m)
          unless job_rule_outcome:headgate_decisions:rate5m{outcome="refused"}
            <= 3 * avg_over_time(job_rule_outcome:headgate_decisions:rate5m{outcome="refused"}[1h] offset 15m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} refuses {{ $value | humanize }} requests a second, far more than before."

      - alert: HeadgateSwitchedOff
        expr: max by (job) (headgate_live_changes{kind="all"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An operator has switched every rule and shedder off, or to shadow.
