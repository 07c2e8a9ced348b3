# Prometheus in the Compose stack.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: dsfusion
    # The name has an address for each replica. A static target would reach one at random.
    dns_sd_configs:
      - {names: [worker], type: A, port: 9464, refresh_interval: 10s}
      - {names: [notify], type: A, port: 9465, refresh_interval: 10s}
