{{- if .Values.monitoring.enabled }}
{{- $name := include "infercache.fullname" . }}
{{- /* Each release is a job of its own in Prometheus, and its alerts and panels read only that job. */}}
{{- $job := printf "job=%q" $name }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "infercache.metadata" (list . $name $name .Values.monitoring.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ include "infercache.selector" $name }}
  endpoints:
    - {port: http, path: /metrics, interval: 15s}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "infercache.metadata" (list . $name $name .Values.monitoring.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="infercache"` $job | trim | nindent 2 }}
---
{{- $dashboard := .Files.Get "files/dashboard.json" | replace `job=\"infercache\"` (replace `"` `\"` $job) | fromJson }}
# Grafana's dashboard sidecar looks for the label `grafana_dashboard`.
apiVersion: v1
kind: ConfigMap
{{ include "infercache.metadata" (list . (printf "%s-dashboard" $name) $name (dict "grafana_dashboard" "1")) }}
data:
  {{ $name }}.json: {{ merge (dict "uid" $name "title" $name) $dashboard | toJson | quote }}
{{- end }}
