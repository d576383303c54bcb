# promtool test rules deploy/prometheus/rules.test.yml
# Each alert is shown to fire, and to stay quiet in the case most like it.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: one replica down is no outage, but both are
    interval: 1m
    input_series:
      - {series: 'up{job="fwfm", instance="a"}', values: 1x5 0x20}
      - {series: 'up{job="fwfm", instance="b"}', values: 1x15 0x10}
    alert_rule_test:
      - {alertname: FwfmDown, eval_time: 14m}
      - alertname: FwfmDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: fwfm, severity: page}
            exp_annotations: {summary: No replica answers scrapes, runbook: "docs/runbook.md#fwfmdown"}

  - name: refusals rise from 0.5% to 5%, and are not taken for shedding
    interval: 1m
    input_series:
      - {series: 'fwfm_requests_total{job="fwfm", code="200"}', values: 0+1000x40}
      - {series: 'fwfm_requests_total{job="fwfm", code="422"}', values: 0+5x20 150+50x19}
    alert_rule_test:
      - {alertname: FwfmErrors, eval_time: 20m}
      - {alertname: FwfmShedding, eval_time: 35m}
      - alertname: FwfmErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: fwfm, severity: page}
            exp_annotations:
              summary: Over 1% of requests are refused or fail
              runbook: docs/runbook.md#fwfmerrors

  - name: shedding and missed deadlines add up, and are not taken for errors
    interval: 1m
    input_series:
      - {series: 'fwfm_requests_total{job="fwfm", code="200"}', values: 0+1000x40}
      - {series: 'fwfm_requests_total{job="fwfm", code="503"}', values: 0+8x40}
      - {series: 'fwfm_requests_total{job="fwfm", code="504"}', values: 0x20 8+8x19}
    alert_rule_test:
      - {alertname: FwfmShedding, eval_time: 20m}
      - {alertname: FwfmErrors, eval_time: 35m}
      - alertname: FwfmShedding
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: fwfm, severity: page}
            exp_annotations:
              summary: Over 1% of requests are shed or miss their deadline
              runbook: docs/runbook.md#fwfmshedding

  - name: slow requests rise from 0.5% to 5%
    interval: 1m
    input_series:
      - {series: 'fwfm_request_duration_seconds_bucket{job="fwfm", le="0.01"}', values: 0+995x20 20850+950x19}
      - {series: 'fwfm_request_duration_seconds_bucket{job="fwfm", le="0.05"}', values: 0+1000x40}
      - {series: 'fwfm_request_duration_seconds_bucket{job="fwfm", le="+Inf"}', values: 0+1000x40}
    alert_rule_test:
      - {alertname: FwfmLatency, eval_time: 20m}
      - alertname: FwfmLatency
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: fwfm, severity: page}
            exp_annotations:
              summary: The 99th percentile of latency is over 20 ms
              runbook: docs/runbook.md#fwfmlatency

  - name: a is left on the old version; b and c catch a copy half done, then load it
    interval: 1m
    input_series:
      - {series: 'fwfm_model_loads_total{job="fwfm", instance="a", result="ok"}', values: 1x4 2x55}
      - {series: 'fwfm_model_loads_total{job="fwfm", instance="a", result="failed"}', values: 0x9 1x50}
      - {series: 'fwfm_model_loads_total{job="fwfm", instance="b", result="ok"}', values: 1x11 2x48}
      - {series: 'fwfm_model_loads_total{job="fwfm", instance="b", result="failed"}', values: 0x9 1x50}
      - {series: 'fwfm_model_loads_total{job="fwfm", instance="c", result="ok"}', values: 1x9 2x50}
      - {series: 'fwfm_model_loads_total{job="fwfm", instance="c", result="failed"}', values: 0x9 1x50}
    alert_rule_test:
      - {alertname: FwfmLoadFailed, eval_time: 9m}
      - alertname: FwfmLoadFailed
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: fwfm, instance: a, severity: ticket}
            exp_annotations: {summary: a could not load a version, runbook: "docs/runbook.md#fwfmloadfailed"}

  - name: a young canary does not hide an old live version
    interval: 1m
    input_series:
      - {series: 'fwfm_model_info{job="fwfm", model="ctr", version="v1", role="live"}', values: 1x130}
      - {series: 'fwfm_model_info{job="fwfm", model="ctr", version="v2", role="canary"}', values: 1x130}
      - {series: 'fwfm_model_created_timestamp_seconds{job="fwfm", model="ctr", version="v1"}', values: -90000x130}
      - {series: 'fwfm_model_created_timestamp_seconds{job="fwfm", model="ctr", version="v2"}', values: 0x130}
    alert_rule_test:
      - {alertname: FwfmModelStale, eval_time: 55m}
      - alertname: FwfmModelStale
        eval_time: 2h
        exp_alerts:
          - exp_labels: {job: fwfm, model: ctr, version: v1, severity: ticket}
            exp_annotations:
              summary: ctr's live version v1 is over 26 hours old
              runbook: docs/runbook.md#fwfmmodelstale

  - name: today's version sees no `site` and scores half as high; `ad` is as far from training as yesterday
    interval: 1m
    input_series:
      - {series: 'fwfm_model_info{job="fwfm", model="ctr", version="v1", role="live"}', values: 1x1499 stale}
      - {series: 'fwfm_predictions_total{job="fwfm", model="ctr", version="v1"}', values: 0+6000x1499}
      - {series: 'fwfm_click_probability_sum{job="fwfm", model="ctr", version="v1"}', values: 0+60x1499}
      - {series: 'fwfm_field_null_total{job="fwfm", model="ctr", version="v1", field="ad"}', values: 0+3000x1499}
      - {series: 'fwfm_field_missing_total{job="fwfm", model="ctr", version="v1", field="site"}', values: 0x1499}
      - {series: 'fwfm_model_info{job="fwfm", model="ctr", version="v2", role="live"}', values: _x1500 1x40}
      - {series: 'fwfm_predictions_total{job="fwfm", model="ctr", version="v2"}', values: _x1500 0+6000x40}
      - {series: 'fwfm_click_probability_sum{job="fwfm", model="ctr", version="v2"}', values: _x1500 0+30x40}
      - {series: 'fwfm_field_null_total{job="fwfm", model="ctr", version="v2", field="ad"}', values: _x1500 0+3000x40}
      - {series: 'fwfm_field_missing_total{job="fwfm", model="ctr", version="v2", field="site"}', values: _x1500 0+6000x40}
      - {series: 'fwfm_reference_null_ratio{job="fwfm", model="ctr", version="v2", field="ad"}', values: _x1500 0.01x40}
    alert_rule_test:
      - {alertname: FwfmFieldDrift, eval_time: 24h55m}
      - {alertname: FwfmScoreDrift, eval_time: 24h55m}
      - alertname: FwfmFieldDrift
        eval_time: 25h30m
        exp_alerts:
          - exp_labels: {job: fwfm, model: ctr, role: live, field: site, kind: missing, severity: page}
            exp_annotations:
              summary: The missing share of site rose by over 10 points in ctr's live version
              runbook: docs/runbook.md#fwfmfielddrift
      - alertname: FwfmScoreDrift
        eval_time: 25h30m
        exp_alerts:
          - exp_labels: {job: fwfm, model: ctr, role: live, severity: page}
            exp_annotations:
              summary: The mean score of ctr's live version moved by a factor of over 1.25
              runbook: docs/runbook.md#fwfmscoredrift

  - name: a canary is like the live version for 40 minutes, then loses `ad` and scores ten times as high
    interval: 1m
    input_series:
      - {series: 'fwfm_model_info{job="fwfm", model="ctr", version="v1", role="live"}', values: 1x80}
      - {series: 'fwfm_predictions_total{job="fwfm", model="ctr", version="v1"}', values: 0+60000x80}
      - {series: 'fwfm_click_probability_sum{job="fwfm", model="ctr", version="v1"}', values: 0+600x80}
      - {series: 'fwfm_field_null_total{job="fwfm", model="ctr", version="v1", field="ad"}', values: 0+6000x80}
      # Another model, whose version has the same name and whose scores would hide the change.
      - {series: 'fwfm_model_info{job="fwfm", model="cvr", version="v1", role="live"}', values: 1x80}
      - {series: 'fwfm_predictions_total{job="fwfm", model="cvr", version="v1"}', values: 0+60000x80}
      - {series: 'fwfm_click_probability_sum{job="fwfm", model="cvr", version="v1"}', values: 0+11400x80}
      - {series: 'fwfm_model_info{job="fwfm", model="ctr", version="v2", role="canary"}', values: 1x80}
      - {series: 'fwfm_predictions_total{job="fwfm", model="ctr", version="v2"}', values: 0+6000x80}
      - {series: 'fwfm_click_probability_sum{job="fwfm", model="ctr", version="v2"}', values: 0+66x40 3240+600x39}
      - {series: 'fwfm_field_null_total{job="fwfm", model="ctr", version="v2", field="ad"}', values: 0+900x40 42000+6000x39}
    alert_rule_test:
      - {alertname: FwfmFieldDrift, eval_time: 40m}
      - {alertname: FwfmScoreDrift, eval_time: 40m}
      - alertname: FwfmFieldDrift
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: fwfm, model: ctr, role: canary, field: ad, kind: "null", severity: page}
            exp_annotations:
              summary: The null share of ad rose by over 10 points in ctr's canary version
              runbook: docs/runbook.md#fwfmfielddrift
      - alertname: FwfmScoreDrift
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: fwfm, model: ctr, role: canary, severity: page}
            exp_annotations:
              summary: The mean score of ctr's canary version moved by a factor of over 1.25
              runbook: docs/runbook.md#fwfmscoredrift

  - name: after ten minutes a rollback fails on a, and b gets every lesser fault
    interval: 1m
    input_series:
      - {series: 'fwfm_unready{job="fwfm", instance="a"}', values: 0x9 1x20}
      - {series: 'fwfm_problems{job="fwfm", instance="a"}', values: 0x9 1x20}
      - {series: 'fwfm_unready{job="fwfm", instance="b"}', values: 0x30}
      - {series: 'fwfm_problems{job="fwfm", instance="b"}', values: 0x4 1 0x3 1x20}
      - {series: 'fwfm_process_restarts_total{job="fwfm", instance="b", role="worker", reason="stuck"}', values: 0x9 1x20}
      - {series: 'fwfm_connections_refused_total{job="fwfm", instance="b"}', values: 0 5x8 10+5x20}
      - {series: 'fwfm_log_lines_dropped_total{job="fwfm", instance="b"}', values: 0x9 10+10x20}
    alert_rule_test:
      - {alertname: FwfmUnready, eval_time: 9m}
      - alertname: FwfmUnready
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: fwfm, instance: a, severity: page}
            exp_annotations:
              summary: a still serves a version that it should have left
              runbook: docs/runbook.md#fwfmunready
      - {alertname: FwfmProblems, eval_time: 9m}
      - alertname: FwfmProblems
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: fwfm, instance: b, severity: ticket}
            exp_annotations:
              summary: b lists problems at /health/ready
              runbook: docs/runbook.md#fwfmproblems
      - {alertname: FwfmProcessReplaced, eval_time: 9m}
      - alertname: FwfmProcessReplaced
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: fwfm, instance: b, role: worker, reason: stuck, severity: ticket}
            exp_annotations:
              summary: A worker of b was replaced (stuck)
              runbook: docs/runbook.md#fwfmprocessreplaced
      - {alertname: FwfmConnectionsRefused, eval_time: 9m}
      - alertname: FwfmConnectionsRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: fwfm, instance: b, severity: ticket}
            exp_annotations:
              summary: b is closing connections for want of room
              runbook: docs/runbook.md#fwfmconnectionsrefused
      - {alertname: FwfmLogLinesDropped, eval_time: 9m}
      - alertname: FwfmLogLinesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: fwfm, instance: b, severity: ticket}
            exp_annotations:
              summary: Nothing reads the log of b
              runbook: docs/runbook.md#fwfmloglinesdropped

  - name: unknown ids rise from 1% to 8% of the auctions that two models score
    interval: 1m
    input_series:
      - {series: 'fwfm_predictions_total{job="fwfm", model="ctr", version="v1"}', values: 0+1000x60}
      - {series: 'fwfm_predictions_total{job="fwfm", model="cvr", version="v1"}', values: 0+1000x60}
      - {series: 'fwfm_catalogue_unknown_ids_total{job="fwfm"}', values: 0+10x30 380+80x29}
    alert_rule_test:
      - {alertname: FwfmUnknownIds, eval_time: 30m}
      - alertname: FwfmUnknownIds
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: fwfm, severity: ticket}
            exp_annotations:
              summary: Callers ask for many ads that the catalogue lacks
              runbook: docs/runbook.md#fwfmunknownids
