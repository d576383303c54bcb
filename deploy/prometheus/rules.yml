# Each alert has a section of its name in docs/runbook.md, and a test in rules.test.yml.
groups:
  - name: fwfm-service
    rules:
      - alert: FwfmDown
        expr: max by (job) (up{job="fwfm"}) == 0 or absent(up{job="fwfm"})
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No replica answers scrapes
          runbook: docs/runbook.md#fwfmdown

      - alert: FwfmErrors
        expr: |
          sum by (job) (rate(fwfm_requests_total{code!~"2..|503|504"}[5m]))
            / sum by (job) (rate(fwfm_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 1% of requests are refused or fail
          runbook: docs/runbook.md#fwfmerrors

      - alert: FwfmShedding
        expr: |
          sum by (job) (rate(fwfm_requests_total{code=~"503|504"}[5m]))
            / sum by (job) (rate(fwfm_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Over 1% of requests are shed or miss their deadline
          runbook: docs/runbook.md#fwfmshedding

      - alert: FwfmLatency
        expr: histogram_quantile(0.99, sum by (job, le) (rate(fwfm_request_duration_seconds_bucket[5m]))) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The 99th percentile of latency is over 20 ms
          runbook: docs/runbook.md#fwfmlatency

      - alert: FwfmUnready
        expr: fwfm_unready == 1
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} still serves a version that it should have left"
          runbook: docs/runbook.md#fwfmunready

      - alert: FwfmProblems
        expr: fwfm_problems > 0 unless fwfm_unready == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} lists problems at /health/ready"
          runbook: docs/runbook.md#fwfmproblems

      - alert: FwfmProcessReplaced
        expr: increase(fwfm_process_restarts_total[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A {{ $labels.role }} of {{ $labels.instance }} was replaced ({{ $labels.reason }})"
          runbook: docs/runbook.md#fwfmprocessreplaced

      - alert: FwfmConnectionsRefused
        expr: rate(fwfm_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is closing connections for want of room"
          runbook: docs/runbook.md#fwfmconnectionsrefused

      - alert: FwfmLogLinesDropped
        expr: increase(fwfm_log_lines_dropped_total[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Nothing reads the log of {{ $labels.instance }}"
          runbook: docs/runbook.md#fwfmloglinesdropped

  - name: fwfm-versions
    rules:
      - alert: FwfmLoadFailed
        # Unless a load has succeeded since: a version caught half copied fails, then loads.
        expr: |
          sum by (job, instance) (increase(fwfm_model_loads_total{result="failed"}[1h])) > 0
            unless on (job, instance) (
              max_over_time(timestamp(changes(fwfm_model_loads_total{result="ok"}[2m]) > 0)[1h:1m])
                >= ignoring (result)
              max_over_time(timestamp(changes(fwfm_model_loads_total{result="failed"}[2m]) > 0)[1h:1m])
            )
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} could not load a version"
          runbook: docs/runbook.md#fwfmloadfailed

      - alert: FwfmModelStale
        expr: |
          time() - min by (job, model, version) (
            fwfm_model_created_timestamp_seconds
              and on (job, instance, model, version) fwfm_model_info{role="live"} == 1
          ) > 26 * 3600
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.model }}'s live version {{ $labels.version }} is over 26 hours old"
          runbook: docs/runbook.md#fwfmmodelstale

      - alert: FwfmUnknownIds
        expr: |
          sum by (job) (rate(fwfm_catalogue_unknown_ids_total[5m]))
            > 0.05 * max by (job) (sum by (job, model) (rate(fwfm_predictions_total[5m])))
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Callers ask for many ads that the catalogue lacks
          runbook: docs/runbook.md#fwfmunknownids

  # Logs hold auction winners and the server sees every candidate, so traffic always differs from
  # training data. Drift is therefore a change: since yesterday, or from the live version to the canary.
  # Versions come and go hourly, so the series that are compared are kept by role.
  - name: fwfm-drift
    interval: 1m
    rules:
      # While workers swap, a version can have two roles, which the joins below would refuse.
      - record: instance_version:fwfm_model_info:one
        expr: topk by (job, instance, model, version) (1, fwfm_model_info == 1)

      - record: role:fwfm_predictions:rate10m
        expr: |
          sum by (job, model, role) (rate(fwfm_predictions_total[10m])
            * on (job, instance, model, version) group_left (role) instance_version:fwfm_model_info:one)

      # Below 10 candidates a second, ratios are mostly noise and are not recorded.
      - record: role:fwfm_click_probability:mean10m
        expr: |
          sum by (job, model, role) (rate(fwfm_click_probability_sum[10m])
            * on (job, instance, model, version) group_left (role) instance_version:fwfm_model_info:one)
          / (role:fwfm_predictions:rate10m > 10)

      - record: role_field:fwfm_field_fallback:ratio10m
        labels: {kind: "null"}
        expr: |
          sum by (job, model, role, field) (rate(fwfm_field_null_total[10m])
            * on (job, instance, model, version) group_left (role) instance_version:fwfm_model_info:one)
          / on (job, model, role) group_left () (role:fwfm_predictions:rate10m > 10)

      - record: role_field:fwfm_field_fallback:ratio10m
        labels: {kind: missing}
        expr: |
          sum by (job, model, role, field) (rate(fwfm_field_missing_total[10m])
            * on (job, instance, model, version) group_left (role) instance_version:fwfm_model_info:one)
          / on (job, model, role) group_left () (role:fwfm_predictions:rate10m > 10)

      - alert: FwfmFieldDrift
        expr: |
          role_field:fwfm_field_fallback:ratio10m{role="live"}
            - role_field:fwfm_field_fallback:ratio10m{role="live"} offset 1d > 0.1
          or
          role_field:fwfm_field_fallback:ratio10m{role="canary"}
            - ignoring (role) group_left role_field:fwfm_field_fallback:ratio10m{role="live"} > 0.1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "The {{ $labels.kind }} share of {{ $labels.field }} rose by over 10 points in {{ $labels.model }}'s {{ $labels.role }} version"
          runbook: docs/runbook.md#fwfmfielddrift

      - alert: FwfmScoreDrift
        expr: |
          abs(ln(
            role:fwfm_click_probability:mean10m{role="live"}
              / role:fwfm_click_probability:mean10m{role="live"} offset 1d
            or
            role:fwfm_click_probability:mean10m{role="canary"}
              / ignoring (role) group_left role:fwfm_click_probability:mean10m{role="live"}
          )) > scalar(ln(vector(1.25)))
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "The mean score of {{ $labels.model }}'s {{ $labels.role }} version moved by a factor of over 1.25"
          runbook: docs/runbook.md#fwfmscoredrift
