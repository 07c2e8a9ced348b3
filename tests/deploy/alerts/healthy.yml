# Two hours of ordinary life, in which no alert may fire at any moment.
rule_files: [../../../deploy/prometheus/alerts.yml]

tests:
  - name: a slow first start, with a standby
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 0 0 1x118
      - series: dsfusion_ready{job="fusion", instance="b"}
        values: 0 0 0 1x117
      - series: dsfusion_shard_active{job="fusion", instance="a", shard="0"}
        values: 0 0 1x118
      - series: dsfusion_shard_active{job="fusion", instance="b", shard="0"}
        values: 0x120
      - series: dsfusion_lag_seconds{job="fusion", instance="a", shard="0"}
        values: 0 0 900 500 100 0x115
      - series: dsfusion_lost_total{job="fusion", instance="a", shard="0"}
        values: 0x120
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+10x120
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="light"}
        values: 0 0 120+60x118
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="b", frame="room", source="light"}
        values: 0x120
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="light"}
        values: 300x120
    promql_expr_test: &never_fired
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: the only worker restarts, and a child dies once
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1x30 stale 0 1x88
      - series: dsfusion_shard_active{job="fusion", instance="a", shard="0"}
        values: 1x30 stale 0 1x88
      - series: dsfusion_restarts_total{job="fusion", instance="a"}
        values: 0x70 1x50
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="ok"}
        values: 0+98x30 stale 0+98x89
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="contested"}
        values: 0+2x30 stale 0+2x89
      - series: dsfusion_suspect_total{job="fusion", instance="a", frame="room", source="light"}
        values: 0+2x30 stale 0+2x89
    promql_expr_test: *never_fired

  - name: a rolling update changes the config
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1x40 stale
      - series: dsfusion_ready{job="fusion", instance="b"}
        values: _x35 0 1x85
      - series: dsfusion_shard_active{job="fusion", instance="a", shard="0"}
        values: 1x40 stale
      - series: dsfusion_shard_active{job="fusion", instance="b", shard="0"}
        values: _x35 0x5 1x80
      - series: dsfusion_config_info{job="fusion", instance="a", digest="old"}
        values: 1x40 stale
      - series: dsfusion_config_info{job="fusion", instance="b", digest="new"}
        values: _x35 1x86
      - series: dsfusion_config_info{job="other", instance="c", digest="another"}
        values: 1x120
    promql_expr_test: *never_fired

  - name: all sources rest, and one wakes for a moment
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1x120
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+10x10 100x49 101x60
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="ok"}
        values: 0+10x10 100x110
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="contested"}
        values: 0x60 1x60
      - series: dsfusion_suspect_total{job="fusion", instance="a", frame="room", source="door"}
        values: 0x60 1x60
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="light"}
        values: 0+60x10 600x110
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="light"}
        values: 300x120
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="door"}
        values: 0+60x10 600x49 3660x60
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="door"}
        values: 300x120
    promql_expr_test: *never_fired

  - name: sources that are slow, unused, unnamed or never expire
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1x120
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+10x120
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="hourly"}
        values: 1x59 3600x60
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="hourly"}
        values: 7200x120
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="unused"}
        values: 0x120
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="unused"}
        values: 300x120
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="other"}
        values: 1x120
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="other"}
        values: 300x120
      - series: dsfusion_source_last_report_timestamp_seconds{job="fusion", instance="a", frame="room", source="survey"}
        values: 1x120
      - series: dsfusion_source_ttl_seconds{job="fusion", instance="a", frame="room", source="survey"}
        values: 1e300x120
    promql_expr_test: *never_fired

  - name: a noisy frame stays as noisy as ever, with a few rejects
    interval: 1m
    input_series:
      - series: dsfusion_ready{job="fusion", instance="a"}
        values: 1x120
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="ok"}
        values: 0+700x120
      - series: dsfusion_results_total{job="fusion", instance="a", frame="room", status="contested"}
        values: 0+300x120
      - series: dsfusion_suspect_total{job="fusion", instance="a", frame="room", source="light"}
        values: 0+150x120
      - series: dsfusion_suspect_total{job="fusion", instance="a", frame="room", source="motion"}
        values: 0+150x120
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="applied"}
        values: 0+1000x120
      - series: dsfusion_reports_total{job="fusion", instance="a", frame="room", outcome="rejected"}
        values: 0+2x120
      - series: dsfusion_rejected_total{job="fusion", instance="a", reason="bad_value"}
        values: 0+2x120
    promql_expr_test: *never_fired
