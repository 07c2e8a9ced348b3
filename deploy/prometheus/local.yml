# Prometheus beside `dsfusion demo`, `up` or `worker` on one machine.
global:
  scrape_interval: 2s
  evaluation_interval: 2s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: dsfusion
    static_configs:
      - targets: ["127.0.0.1:9464"]
      # With webhooks, add the notifier's port, 9465.
