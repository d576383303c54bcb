apiVersion: 1
providers:
  - name: fwfm
    type: file
    options:
      path: /etc/grafana/dashboards
