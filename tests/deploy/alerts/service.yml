# Faults of the service. A series has one value a minute.
rule_files: [../../../deploy/prometheus/alerts.yml]

tests:
  - name: every worker of one deployment goes away
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1x5 stale
      - series: dsfusion_ready{job="other", instance="b"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 7m, alertname: DsfusionNoWorker, exp_alerts: []}
      - eval_time: 9m
        alertname: DsfusionNoWorker
        exp_alerts:
          - exp_labels: {severity: critical, job: fusion}
            exp_annotations:
              summary: No worker answers Prometheus.
              runbook: docs/runbook.md#dsfusionnoworker
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: no worker was ever scraped
    interval: 1m
    input_series:
      - series: up{job="fusion", instance="a"}
        values: 0x10
    alert_rule_test:
      - eval_time: 3m
        alertname: DsfusionNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker answers Prometheus.
              runbook: docs/runbook.md#dsfusionnoworker
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=

  - name: one shard of two is left
    interval: 1m
    input_series:
      - series: dsfusion_shard_active{job="fusion", instance="a", shard="0"}
        values: 1x10
      - series: dsfusion_shard_active{job="fusion", instance="a", shard="1"}
        values: 1 0x10
      - series: dsfusion_shard_active{job="fusion", instance="b", shard="1"}
        values: 0x10
    alert_rule_test:
      - eval_time: 5m
        alertname: DsfusionShardUnattended
        exp_alerts:
          - exp_labels: {severity: critical, job: fusion, shard: "1"}
            exp_annotations:
              summary: No worker is processing shard 1.
              runbook: docs/runbook.md#dsfusionshardunattended
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: a worker cannot reach Redis
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1 0x10
      - series: dsfusion_ready{job="fusion", instance="b"}
        values: 1x10
    alert_rule_test:
      - eval_time: 7m
        alertname: DsfusionWorkerUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, instance: a}
            exp_annotations:
              summary: Worker a is not ready, or its processes keep dying.
              runbook: docs/runbook.md#dsfusionworkerunhealthy
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: a worker's children keep dying
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1 0 1 1 0 1 1 0 1 1 0
      - series: dsfusion_restarts_total{job="fusion", instance="a"}
        values: 0+1x10
    alert_rule_test:
      - eval_time: 10m
        alertname: DsfusionWorkerUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, instance: a}
            exp_annotations:
              summary: Worker a is not ready, or its processes keep dying.
              runbook: docs/runbook.md#dsfusionworkerunhealthy
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: input outruns the worker
    interval: 1m
    input_series:
      - series: dsfusion_lag_seconds{job="fusion", instance="a", shard="0"}
        values: 0+15x10
      - series: dsfusion_lag_seconds{job="fusion", instance="b", shard="0"}
        values: 0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: DsfusionLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, shard: "0"}
            exp_annotations:
              summary: Shard 0 is 1m 30s behind its input.
              runbook: docs/runbook.md#dsfusionlagging
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: a standby kept its old config
    interval: 1m
    input_series:
      - series: dsfusion_config_info{job="fusion", instance="a", digest="new"}
        values: 1x20
      - series: dsfusion_config_info{job="fusion", instance="b", digest="old"}
        values: 1x20
    alert_rule_test:
      - eval_time: 16m
        alertname: DsfusionConfigMismatch
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion}
            exp_annotations:
              summary: The workers run 2 different configs.
              runbook: docs/runbook.md#dsfusionconfigmismatch
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
