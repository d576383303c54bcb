apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fwfm
  labels:
    app.kubernetes.io/name: fwfm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fwfm
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
