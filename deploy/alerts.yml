# Sample Prometheus rules. The scrape job is assumed to be called tenancy-admin.
groups:
  - name: tenancy-admin
    rules:
      - alert: TenancyRotationOverdue
        expr: tenancy_salts_overdue > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} salts are older than their data class allows."
      - alert: TenancyGatewayBehind
        expr: tenancy_gateway_applied == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Gateway {{ $labels.gateway }} is down, or does not serve the wanted config."
      - alert: TenancyGatewayDrifted
        expr: delta(tenancy_gateway_drift_repairs[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The config of gateway {{ $labels.gateway }} was altered, and has been put back."
      - alert: TenancyProofStale
        expr: tenancy_proof_stale == 1
        for: 26h
        labels: { severity: warning }
        annotations:
          summary: "The proof of pool {{ $labels.pool }} has stayed stale through a check window."
      - alert: TenancyProofFailed
        expr: tenancy_proof_failed_grants > 0
        labels: { severity: critical }
        annotations:
          summary: "An isolation check failed on pool {{ $labels.pool }}."
      - alert: TenancyLogLag
        expr: tenancy_log_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Calls through gateway {{ $labels.gateway }} are missing from the database."
      - alert: TenancyForwardingLag
        expr: tenancy_forwarding_lag_seconds > 900
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.log }} log is not reaching the collector."
      - alert: TenancyJobsStopped
        expr: tenancy_jobs_running == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "No jobs are being run, so nothing is rotated, checked or pushed."
      - alert: TenancyPortalDown
        expr: up{job="tenancy-admin"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The portal or its database is down, and the other rules are blind."
