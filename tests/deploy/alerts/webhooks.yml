# Webhooks that fail. A series has one value a minute.
rule_files: [../../../deploy/prometheus/alerts.yml]

tests:
  - name: one receiver is down, beside one that works and a standby notifier
    interval: 1m
    input_series:
      - series: dsfusion_webhook_lag_seconds{job="fusion", instance="a", webhook="chat"}
        values: 0+60x20
      - series: dsfusion_webhook_lag_seconds{job="fusion", instance="a", webhook="lights"}
        values: 0 60 120 0x17
      - series: dsfusion_webhook_active{job="fusion", instance="a", webhook="chat"}
        values: 1x20
      - series: dsfusion_webhook_active{job="fusion", instance="b", webhook="chat"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: DsfusionWebhookStalled, exp_alerts: []}
      - {eval_time: 15m, alertname: DsfusionNoNotifier, exp_alerts: []}
      - eval_time: 15m
        alertname: DsfusionWebhookStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, webhook: chat}
            exp_annotations:
              summary: The webhook chat is 15m 0s behind.
              runbook: docs/runbook.md#dsfusionwebhookstalled
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: the notifier dies
    interval: 1m
    input_series:
      - series: dsfusion_webhook_active{job="fusion", instance="a", webhook="chat"}
        values: 1x5 stale
    alert_rule_test:
      - eval_time: 15m
        alertname: DsfusionNoNotifier
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion}
            exp_annotations:
              summary: No notifier is sending webhooks.
              runbook: docs/runbook.md#dsfusionnonotifier
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion

  - name: an event is set aside, and a new notifier finds a loss before its first scrape
    interval: 1m
    input_series:
      - series: dsfusion_webhook_set_aside_total{job="fusion", instance="a", webhook="chat"}
        values: 0x9 1x90
      - series: dsfusion_webhook_lost_total{job="fusion", instance="b", webhook="lights"}
        values: _x10 40x90
    alert_rule_test:
      - {eval_time: 9m, alertname: DsfusionWebhookSkipped, exp_alerts: []}
      - eval_time: 12m
        alertname: DsfusionWebhookSkipped
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, webhook: chat}
            exp_annotations:
              summary: The webhook chat has missed events.
              runbook: docs/runbook.md#dsfusionwebhookskipped
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
          - exp_labels: {severity: warning, job: fusion, webhook: lights}
            exp_annotations:
              summary: The webhook lights has missed events.
              runbook: docs/runbook.md#dsfusionwebhookskipped
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion
      - {eval_time: 80m, alertname: DsfusionWebhookSkipped, exp_alerts: []}
