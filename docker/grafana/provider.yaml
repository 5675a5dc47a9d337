apiVersion: 1
providers:
  - name: q8d
    type: file
    options:
      path: /etc/grafana/dashboards
