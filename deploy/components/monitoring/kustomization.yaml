# Needs the Prometheus Operator's custom resources.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [service-monitor.yaml, alerts.yaml]
configMapGenerator:
  - name: infercache-dashboard
    files: [infercache.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}   # what Grafana's dashboard sidecar looks for
