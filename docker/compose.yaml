# Two replicas behind HAProxy (port 8000), with Prometheus (9090) and Grafana (3000):
#
#   docker compose -f docker/compose.yaml up --build
#
# MODELS is the absolute path of the directory to serve; by default, the example's.
name: q8d

x-replica: &replica
  build:
    context: ..
    dockerfile: docker/Dockerfile
  volumes:
    - ${MODELS:-../examples/models}:/models:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  cpus: 1
  mem_limit: 1g
  stop_grace_period: 30s  # the shutdown delay and the drain take up to 25 s
  restart: always  # any `docker kill`, even a SIGHUP, ends unless-stopped

services:
  q8d-1: *replica
  q8d-2: *replica

  haproxy:
    image: docker.io/library/haproxy:3.0-alpine
    environment:
      REPLICA_1: q8d-1:8000
      REPLICA_2: q8d-2:8000
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      q8d-1: {condition: service_healthy}
      q8d-2: {condition: service_healthy}
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v2.53.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/q8d.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/q8d.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/q8d.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/q8d.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped
