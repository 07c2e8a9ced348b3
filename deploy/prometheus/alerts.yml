# Each deployment of dsfusion is one Prometheus job, of any name.
# `promtool test rules tests/deploy/alerts/*.yml` tests these rules.
groups:
  - name: dsfusion-service
    rules:
      - alert: DsfusionNoWorker
        # Discovery drops a dead worker's target, so `up` would vanish rather than turn 0.
        expr: |
          (group by (job) (last_over_time(dsfusion_ready[1d])) unless on (job) dsfusion_ready)
          or absent_over_time(dsfusion_ready[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker answers Prometheus.
          runbook: docs/runbook.md#dsfusionnoworker
          dashboard: &dashboard >-
            http://127.0.0.1:3000/d/dsfusion?var-job={{ urlquery $labels.job }}{{
            with $labels.frame }}&var-frame={{ urlquery . }}{{ end }}{{
            with $labels.source }}&var-source={{ urlquery . }}{{ end }}

      - alert: DsfusionShardUnattended
        expr: max by (job, shard) (dsfusion_shard_active) == 0
        for: 3m  # a lone worker's first start compiles the kernels
        labels: {severity: critical}
        annotations:
          summary: No worker is processing shard {{ $labels.shard }}.
          runbook: docs/runbook.md#dsfusionshardunattended
          dashboard: *dashboard

      - alert: DsfusionWorkerUnhealthy
        expr: dsfusion_ready == 0 or increase(dsfusion_restarts_total[15m]) > 2.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} is not ready, or its processes keep dying.
          runbook: docs/runbook.md#dsfusionworkerunhealthy
          dashboard: *dashboard

      - alert: DsfusionLagging
        expr: max by (job, shard) (dsfusion_lag_seconds) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} is {{ humanizeDuration $value }} behind its input.
          runbook: docs/runbook.md#dsfusionlagging
          dashboard: *dashboard

      - alert: DsfusionConfigMismatch
        expr: count by (job) (group by (job, digest) (dsfusion_config_info)) > 1
        for: 15m  # a rolling update mixes them for a while
        labels: {severity: warning}
        annotations:
          summary: The workers run {{ $value }} different configs.
          runbook: docs/runbook.md#dsfusionconfigmismatch
          dashboard: *dashboard

  - name: dsfusion-input
    rules:
      - alert: DsfusionInputLost
        # A new worker finds a loss before its first scrape, where increase() cannot see it.
        expr: |
          group by (job, shard) (
            increase(dsfusion_lost_total[1h]) > 0
            or (dsfusion_lost_total > 0 unless last_over_time(dsfusion_lost_total[1d] offset 1h))
          )
        labels: {severity: critical}
        annotations:
          summary: Something removed unread reports from shard {{ $labels.shard }}.
          runbook: docs/runbook.md#dsfusioninputlost
          dashboard: *dashboard

      - alert: DsfusionHistoryLost
        # Every worker that serves a shard gives the same total, so `increase` would not do.
        expr: |
          max by (job, shard) (dsfusion_history_lost_total)
          > max by (job, shard) (max_over_time(dsfusion_history_lost_total[1h] offset 30m))
        labels: {severity: warning}
        annotations:
          summary: Reports of shard {{ $labels.shard }} left the journal before they were recorded.
          runbook: docs/runbook.md#dsfusionhistorylost
          dashboard: *dashboard

      - alert: DsfusionRejecting
        expr: |
          (sum by (job, reason) (increase(dsfusion_rejected_total[10m])) >= 10)
          / on (job) group_left sum by (job) (increase(dsfusion_reports_total[10m]))
          > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ humanizePercentage $value }} of reports are rejected as {{ $labels.reason }}."
          runbook: docs/runbook.md#dsfusionrejecting
          dashboard: *dashboard

      - alert: DsfusionRefusing
        expr: |
          (sum by (job, reason) (increase(dsfusion_refused_total[10m])) >= 10)
          / on (job) group_left sum by (job) (increase(dsfusion_reports_total[10m]))
          > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Reports are refused as {{ $labels.reason }} before they reach Redis."
          runbook: docs/runbook.md#dsfusionrefusing
          dashboard: *dashboard

  - name: dsfusion-webhooks
    rules:
      - alert: DsfusionWebhookStalled
        expr: max by (job, webhook) (dsfusion_webhook_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The webhook {{ $labels.webhook }} is {{ humanizeDuration $value }} behind.
          runbook: docs/runbook.md#dsfusionwebhookstalled
          dashboard: *dashboard

      - alert: DsfusionWebhookSkipped
        expr: |
          group by (job, webhook) (
            increase(dsfusion_webhook_set_aside_total[1h]) > 0
            or increase(dsfusion_webhook_lost_total[1h]) > 0
            or (
              dsfusion_webhook_lost_total > 0
              unless last_over_time(dsfusion_webhook_lost_total[1d] offset 1h)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: The webhook {{ $labels.webhook }} has missed events.
          runbook: docs/runbook.md#dsfusionwebhookskipped
          dashboard: *dashboard

      - alert: DsfusionNoNotifier
        expr: |
          group by (job) (last_over_time(dsfusion_webhook_active[1d]))
          unless on (job) dsfusion_webhook_active == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No notifier is sending webhooks.
          runbook: docs/runbook.md#dsfusionnonotifier
          dashboard: *dashboard

  - name: dsfusion-sources
    rules:
      - alert: DsfusionConflictRising
        # Some frames are always a little contested, so each is held against its own last day.
        expr: |
          (
            sum by (job, frame) (increase(dsfusion_results_total{status=~"contested|conflict"}[10m]))
            >= 20
          ) / sum by (job, frame) (increase(dsfusion_results_total[10m]))
          > 0.05 + 2 * (
            sum by (job, frame) (
              increase(dsfusion_results_total{status=~"contested|conflict"}[1d] offset 30m)
            ) / sum by (job, frame) (increase(dsfusion_results_total[1d] offset 30m))
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Sources disagree in {{ humanizePercentage $value }} of the results of
            {{ $labels.frame }}, over twice the usual share.
          runbook: docs/runbook.md#dsfusionconflictrising
          dashboard: *dashboard

      - alert: DsfusionSourceUnhealthy
        # Workers have judged it over time, so it needs no `for`. The window bridges a takeover.
        expr: |
          group by (job, frame, source, state) (
            max_over_time(dsfusion_unhealthy{state!="muted"}[2m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is {{ $labels.state }} in {{ $labels.frame }}."
          runbook: docs/runbook.md#dsfusionsourceunhealthy
          dashboard: *dashboard

      - alert: DsfusionSourceSilent
        # Only while the frame's other sources go on: when all are quiet, nothing is happening.
        expr: |
          time() - (
            max by (job, frame, source) (
              dsfusion_source_last_report_timestamp_seconds{source!="other"}
            ) > 0
          )
          > max by (job, frame, source) (dsfusion_source_ttl_seconds)
          and on (job, frame) increase(dsfusion_reports_total{outcome="applied"}[5m]) > 0
          unless on (job, frame, source) dsfusion_unhealthy > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.source }} has not reported to {{ $labels.frame }} for
            {{ humanizeDuration $value }}.
          runbook: docs/runbook.md#dsfusionsourcesilent
          dashboard: *dashboard
