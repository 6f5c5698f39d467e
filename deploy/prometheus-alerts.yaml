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
          summary: "{{ $labels.instance }} is failing to use Redis, so its failure modes decide."

      - alert: HeadgateReloadFailed
        expr: headgate_policy_last_reload_successful == 0 or headgate_envoy_last_reload_successful == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a bad policy or Envoy config on disk, and enforces an older one."

      - alert: HeadgateEvictions
        expr: increase(headgate_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at --max-memory, and forgets counters early."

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
