apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: infercache
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: infercache}
  endpoints:
    - {port: http, path: /metrics, interval: 15s}
