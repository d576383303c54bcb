# The service, Prometheus and Grafana on one machine:
#   docker compose -f deploy/compose.yaml up --build                  serves the demo model
#   MODELS=./models docker compose -f deploy/compose.yaml up          serves a bundle or a model folder
name: fwfm

include:
  - path: compose.models.yaml
    project_directory: ${PWD:-..}

services:
  fwfm:
    build: ..
    image: fwfm
    command: ["sh", "-c", 'if [ -n "$$SERVE_MODELS" ]; then exec fwfm serve /models; else exec fwfm demo; fi']
    environment:
      SERVE_MODELS: ${MODELS:+yes}
      FWFM_API_KEY: # taken from the shell, if it is set there
    ports: ["127.0.0.1:8000:8000"]
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look; no account exists until you make one.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fwfm.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  prometheus:
