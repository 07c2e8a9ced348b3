# Input that is lost or refused. A series has one value a minute.
rule_files: [../../../deploy/prometheus/alerts.yml]

tests:
  - name: a running worker notices a loss
    interval: 1m
    input_series:
      - series: dsfusion_lost_total{job="fusion", instance="a", shard="0"}
        values: 0x89 40x90
    alert_rule_test:
      - {eval_time: 89m, alertname: DsfusionInputLost, exp_alerts: []}
      - eval_time: 90m
        alertname: DsfusionInputLost
        exp_alerts:
          - exp_labels: {severity: critical, job: fusion, shard: "0"}
            exp_annotations:
              summary: Something removed unread reports from shard 0.
              runbook: docs/runbook.md#dsfusioninputlost
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
      - {eval_time: 160m, alertname: DsfusionInputLost, exp_alerts: []}

  - name: a new worker notices a loss before its first scrape
    interval: 1m
    input_series:
      - series: dsfusion_lost_total{job="fusion", instance="a", shard="0"}
        values: _x5 40x90
    alert_rule_test:
      - eval_time: 6m
        alertname: DsfusionInputLost
        exp_alerts:
          - exp_labels: {severity: critical, job: fusion, shard: "0"}
            exp_annotations:
              summary: Something removed unread reports from shard 0.
              runbook: docs/runbook.md#dsfusioninputlost
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
      - {eval_time: 70m, alertname: DsfusionInputLost, exp_alerts: []}

  - name: history has an old gap, the shard moves, and then the recorder stops
    interval: 1m
    input_series:
      - series: dsfusion_history_lost_total{job="fusion", instance="a", shard="0"}
        values: 500x59 0x180
      - series: dsfusion_history_lost_total{job="fusion", instance="b", shard="0"}
        values: 0x59 500x59 900x120
    alert_rule_test:
      - {eval_time: 70m, alertname: DsfusionHistoryLost, exp_alerts: []}
      - eval_time: 125m
        alertname: DsfusionHistoryLost
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, shard: "0"}
            exp_annotations:
              summary: Reports of shard 0 left the journal before they were recorded.
              runbook: docs/runbook.md#dsfusionhistorylost
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
      - {eval_time: 160m, alertname: DsfusionHistoryLost, exp_alerts: []}

  - name: a producer's clock goes wrong
    interval: 1m
    input_series:
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+950x20
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="rejected"}
        values: 0+50x20
      - series: dsfusion_rejected_total{job="fusion", instance="a", reason="future"}
        values: 0+50x20
      - series: dsfusion_rejected_total{job="fusion", instance="a", reason="bad_json"}
        values: 0x20
    alert_rule_test:
      - eval_time: 15m
        alertname: DsfusionRejecting
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, reason: future}
            exp_annotations:
              summary: 5% of reports are rejected as future.
              runbook: docs/runbook.md#dsfusionrejecting
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: every post of a sensor is refused, so none is processed
    interval: 1m
    input_series:
      - series: dsfusion_refused_total{job="fusion", reason="no_model"}
        values: 0+5x30
      - series: dsfusion_reports_total{job="fusion"}
        values: 0x30
    alert_rule_test:
      - eval_time: 20m
        alertname: DsfusionRefusing
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, reason: no_model}
            exp_annotations:
              summary: Reports are refused as no_model before they reach Redis.
              runbook: docs/runbook.md#dsfusionrefusing
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
