# Needs three secrets in .env, beside this file. See docs/deploy.md.
name: dsfusion

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # the default driver never rotates its files

x-dsfusion: &dsfusion
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  stop_grace_period: 30s
  depends_on:
    valkey: {condition: service_healthy}

x-config: &config ./dsfusion.toml:/etc/dsfusion/dsfusion.toml:ro
x-redis-url: &redis-url redis://:${VALKEY_PASSWORD:?set it in deploy/.env}@valkey:6379

services:
  valkey:
    <<: *confined
    image: valkey/valkey:9.1-alpine
    user: valkey
    command: [valkey-server, /etc/valkey/valkey.conf, --requirepass, "${VALKEY_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    ports: ["127.0.0.1:6379:6379"]
    volumes: [./valkey.conf:/etc/valkey/valkey.conf:ro, valkey:/data]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, valkey-cli, -e, ping]
      interval: 5s
      start_period: 5m  # it loads the append-only file first

  worker:
    <<: *dsfusion
    command: [worker, --metrics-host, 0.0.0.0]
    deploy: {replicas: 2}  # with one shard, the second is a standby
    environment:
      DSFUSION_REDIS_URL: *redis-url
    volumes: [*config, kernels:/var/cache/dsfusion]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 10s
      start_period: 5m

  recorder:
    <<: *dsfusion
    command: [record]
    environment:
      DSFUSION_REDIS_URL: *redis-url
    volumes: [*config, history:/var/lib/dsfusion, kernels:/var/cache/dsfusion]

  api:
    <<: *dsfusion
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    environment:
      DSFUSION_REDIS_URL: *redis-url
      DSFUSION_TOKEN: ${DSFUSION_TOKEN:?set it in deploy/.env}
    ports: ["127.0.0.1:8080:8080"]
    volumes: [*config, "history:/var/lib/dsfusion:ro", kernels:/var/cache/dsfusion]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 10s
      start_period: 5m

  notify:
    <<: *dsfusion
    command: [notify, --metrics-host, 0.0.0.0]
    env_file: [{path: webhooks.env, required: false}]  # what `url_env` and `secret_env` name
    environment:
      DSFUSION_REDIS_URL: *redis-url
    volumes: [*config]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9465/readyz')"]
      interval: 10s

  mqtt:
    <<: *dsfusion
    profiles: [mqtt]  # for a config with an [mqtt] table
    command: [mqtt]
    environment:
      DSFUSION_REDIS_URL: *redis-url
      DSFUSION_MQTT_PASSWORD: ${MQTT_PASSWORD:-}
    volumes: [*config, kernels:/var/cache/dsfusion]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/compose.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]

  grafana:
    <<: *confined
    image: grafana/grafana:12.0.2
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dsfusion.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"  # the dashboard needs none
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/dsfusion.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/dsfusion.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/dsfusion.json:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

volumes:
  valkey:
  history:
  kernels:
  prometheus:
  grafana:
