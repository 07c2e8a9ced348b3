# Sources that go wrong. A series has one value a minute.
rule_files: [../../../deploy/prometheus/alerts.yml]

tests:
  - name: contested results go from 2% to 30%
    interval: 1m
    input_series:
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="ok"}
        values: 0+98x60 5950+70x30
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="contested"}
        values: 0+2x60 150+30x30
    alert_rule_test:
      - {eval_time: 65m, alertname: DsfusionConflictRising, exp_alerts: []}
      - eval_time: 80m
        alertname: DsfusionConflictRising
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, frame: room}
            exp_annotations:
              summary: Sources disagree in 30% of the results of room, over twice the usual share.
              runbook: docs/runbook.md#dsfusionconflictrising
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion&var-frame=room

  - name: one device of many is stuck, its shard moves to another worker, and it is muted
    interval: 1m
    input_series:
      - series: dsfusion_unhealthy{job="fusion", instance="a", frame="room", source="other", state="stuck"}
        values: 0x30
      - series: dsfusion_unhealthy{job="fusion", instance="a", frame="room", source="hall-radar", state="stuck"}
        values: _x5 1x5 stale
      - series: dsfusion_unhealthy{job="fusion", instance="b", frame="room", source="hall-radar", state="stuck"}
        values: _x12 1x7 stale
      - series: dsfusion_unhealthy{job="fusion", instance="b", frame="room", source="hall-radar", state="muted"}
        values: _x20 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: DsfusionSourceUnhealthy, exp_alerts: []}
      - eval_time: 5m
        alertname: DsfusionSourceUnhealthy
        exp_alerts: &stuck
          - exp_labels: {severity: warning, job: fusion, frame: room, source: hall-radar, state: stuck}
            exp_annotations:
              summary: hall-radar is stuck in room.
              runbook: docs/runbook.md#dsfusionsourceunhealthy
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion&var-frame=room&var-source=hall-radar
      - {eval_time: 11m, alertname: DsfusionSourceUnhealthy, exp_alerts: *stuck}
      - {eval_time: 12m, alertname: DsfusionSourceUnhealthy, exp_alerts: *stuck}
      - {eval_time: 23m, alertname: DsfusionSourceUnhealthy, exp_alerts: []}

  - name: a muted source is unplugged
    interval: 1m
    input_series:
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+10x40
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="motion"}
        values: 60x40
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="motion"}
        values: 300x40
      - series: dsfusion_unhealthy{job="fusion", instance="a", frame="room", source="motion", state="muted"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 30m, alertname: DsfusionSourceSilent, exp_alerts: []}
      - {eval_time: 30m, alertname: DsfusionSourceUnhealthy, exp_alerts: []}

  - name: one source stops while another goes on, then comes back
    interval: 1m
    input_series:
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+10x40
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="light"}
        values: 0+60x40
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="light"}
        values: 300x40
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="motion"}
        values: 0+60x10 600x19 1860+60x9
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="motion"}
        values: 300x40
    alert_rule_test:
      - {eval_time: 20m, alertname: DsfusionSourceSilent, exp_alerts: []}
      - eval_time: 30m
        alertname: DsfusionSourceSilent
        exp_alerts:
          - exp_labels: {severity: warning, job: fusion, frame: room, source: motion}
            exp_annotations:
              summary: motion has not reported to room for 20m 0s.
              runbook: docs/runbook.md#dsfusionsourcesilent
              dashboard: http://127.0.0.1:3000/d/dsfusion?var-job=fusion&var-frame=room&var-source=motion
      - {eval_time: 32m, alertname: DsfusionSourceSilent, exp_alerts: []}
