apiVersion: 1
providers:
  - name: dsfusion
    type: file
    options: {path: /etc/grafana/dashboards}
