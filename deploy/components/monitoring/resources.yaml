# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: v1
kind: ConfigMap
metadata:
  name: infercache-dashboard
  labels:
    app.kubernetes.io/name: infercache
    grafana_dashboard: '1'
data:
  infercache.json: '{"panels":[{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"color":{"fixedColor":"blue","mode":"fixed"},"min":0,"unit":"percentunit"}},"gridPos":{"h":4,"w":6,"x":0,"y":0},"id":1,"targets":[{"expr":"(sum(increase(infercache_requests_total{job=\"infercache\",
    namespace=\"$namespace\", model=~\"$model\", status!~\"miss|partial|bypass\"}[$__range])) or vector(0))
    / sum(increase(infercache_requests_total{job=\"infercache\", namespace=\"$namespace\", model=~\"$model\",
    status!=\"bypass\"}[$__range]))","instant":true,"refId":"A"}],"title":"Hit ratio","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"color":{"fixedColor":"blue","mode":"fixed"},"min":0,"unit":"s"}},"gridPos":{"h":4,"w":6,"x":6,"y":0},"id":2,"targets":[{"expr":"sum(increase(infercache_saved_seconds_total{job=\"infercache\",
    namespace=\"$namespace\", model=~\"$model\"}[$__range]))","instant":true,"refId":"A"}],"title":"Model
    time saved","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"color":{"fixedColor":"blue","mode":"fixed"},"min":0,"unit":"reqps"}},"gridPos":{"h":4,"w":6,"x":12,"y":0},"id":3,"targets":[{"expr":"sum(rate(infercache_requests_total{job=\"infercache\",
    namespace=\"$namespace\", model=~\"$model\"}[$__rate_interval]))","instant":true,"refId":"A"}],"title":"Calls","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"color":{"fixedColor":"blue","mode":"fixed"},"min":0,"unit":"none"}},"gridPos":{"h":4,"w":6,"x":18,"y":0},"id":4,"targets":[{"expr":"sum(up{job=\"infercache\",
    namespace=\"$namespace\"})","instant":true,"refId":"A"}],"title":"Gateways","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"percentunit"}},"gridPos":{"h":8,"w":8,"x":0,"y":4},"id":5,"targets":[{"expr":"sum
    by (model) (rate(infercache_requests_total{job=\"infercache\", namespace=\"$namespace\", model=~\"$model\",
    status!~\"miss|partial|bypass\"}[$__rate_interval])) / sum by (model) (rate(infercache_requests_total{job=\"infercache\",
    namespace=\"$namespace\", model=~\"$model\", status!=\"bypass\"}[$__rate_interval]))","legendFormat":"{{model}}","refId":"A"}],"title":"Hit
    ratio by model","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"reqps"}},"gridPos":{"h":8,"w":8,"x":8,"y":4},"id":6,"targets":[{"expr":"sum
    by (status) (rate(infercache_requests_total{job=\"infercache\", namespace=\"$namespace\", model=~\"$model\"}[$__rate_interval]))","legendFormat":"{{status}}","refId":"A"}],"title":"Calls
    by status","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"none"}},"gridPos":{"h":8,"w":8,"x":16,"y":4},"id":7,"targets":[{"expr":"sum
    by (model) (rate(infercache_saved_seconds_total{job=\"infercache\", namespace=\"$namespace\", model=~\"$model\"}[$__rate_interval]))","legendFormat":"{{model}}","refId":"A"}],"title":"Model
    seconds saved each second","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"s"}},"gridPos":{"h":8,"w":8,"x":0,"y":12},"id":8,"targets":[{"expr":"histogram_quantile(0.5,
    sum by (le, status) (rate(infercache_request_duration_seconds_bucket{job=\"infercache\", namespace=\"$namespace\",
    model=~\"$model\"}[$__rate_interval])))","legendFormat":"{{status}} p50","refId":"A"},{"expr":"histogram_quantile(0.99,
    sum by (le, status) (rate(infercache_request_duration_seconds_bucket{job=\"infercache\", namespace=\"$namespace\",
    model=~\"$model\"}[$__rate_interval])))","legendFormat":"{{status}} p99","refId":"B"}],"title":"Latency
    by status","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"reqps"}},"gridPos":{"h":8,"w":8,"x":8,"y":12},"id":9,"targets":[{"expr":"sum
    by (model, reason) (rate(infercache_requests_total{job=\"infercache\", namespace=\"$namespace\", model=~\"$model\",
    reason!=\"\"}[$__rate_interval]))","legendFormat":"{{model}}: {{reason}}","refId":"A"}],"title":"Bypassed
    or not stored","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"none"}},"gridPos":{"h":8,"w":8,"x":16,"y":12},"id":10,"targets":[{"expr":"sum
    by (model, cause) (increase(infercache_rotations_total{job=\"infercache\", namespace=\"$namespace\",
    model=~\"$model\"}[$__rate_interval]))","legendFormat":"{{model}}: {{cause}}","refId":"A"}],"title":"Answers
    retired","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"percentunit"}},"gridPos":{"h":8,"w":8,"x":0,"y":20},"id":11,"targets":[{"expr":"max
    by (tier) (infercache_tier_bytes{job=\"infercache\", namespace=\"$namespace\"} / (infercache_tier_capacity_bytes{job=\"infercache\",
    namespace=\"$namespace\"} \u003e 0))","legendFormat":"{{tier}}","refId":"A"}],"title":"Tier fill","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"bytes"}},"gridPos":{"h":8,"w":8,"x":8,"y":20},"id":12,"targets":[{"expr":"sum
    by (model) (infercache_model_bytes{job=\"infercache\", namespace=\"$namespace\", model=~\"$model\"})","legendFormat":"{{model}}","refId":"A"}],"title":"Cache
    memory by model","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"none"}},"gridPos":{"h":8,"w":8,"x":16,"y":20},"id":13,"targets":[{"expr":"max
    by (upstream, state) (infercache_upstream_replicas{job=\"infercache\", namespace=\"$namespace\"})","legendFormat":"{{upstream}}
    {{state}}","refId":"A"}],"title":"Upstream replicas","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"none"}},"gridPos":{"h":8,"w":8,"x":0,"y":28},"id":14,"targets":[{"expr":"sum(infercache_calls_in_flight{job=\"infercache\",
    namespace=\"$namespace\"})","legendFormat":"calls","refId":"A"},{"expr":"sum(infercache_fills_in_flight{job=\"infercache\",
    namespace=\"$namespace\"})","legendFormat":"misses","refId":"B"}],"title":"In flight","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"percentunit"}},"gridPos":{"h":8,"w":8,"x":8,"y":28},"id":15,"targets":[{"expr":"rate(infercache_worker_cpu_seconds_total{job=\"infercache\",
    namespace=\"$namespace\"}[$__rate_interval])","legendFormat":"{{pod}}","refId":"A"}],"title":"CPU
    of the workers, of one core","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"fieldConfig":{"defaults":{"min":0,"unit":"bytes"}},"gridPos":{"h":8,"w":8,"x":16,"y":28},"id":16,"targets":[{"expr":"process_resident_memory_bytes{job=\"infercache\",
    namespace=\"$namespace\"}","legendFormat":"{{pod}}","refId":"A"}],"title":"Resident memory, less the
    workers'' own","type":"timeseries"}],"refresh":"30s","schemaVersion":39,"templating":{"list":[{"name":"datasource","query":"prometheus","type":"datasource"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"name":"namespace","query":"label_values(infercache_calls_in_flight{job=\"infercache\"},
    namespace)","refresh":2,"type":"query"},{"allValue":".*","datasource":{"type":"prometheus","uid":"${datasource}"},"includeAll":true,"multi":true,"name":"model","query":"label_values(infercache_requests_total{job=\"infercache\",
    namespace=\"$namespace\"}, model)","refresh":2,"type":"query"}]},"time":{"from":"now-6h","to":"now"},"title":"infercache","uid":"infercache"}'
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  groups:
  - name: infercache
    rules:
    - alert: InfercacheDown
      expr: max by (job, namespace) (up{job="infercache"}) == 0 or absent(up{job="infercache"})
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: No gateway answers Prometheus.
        description: Check the pods, and that the NetworkPolicy admits Prometheus's namespace.
    - alert: InfercacheUpstreamUnreachable
      expr: sum by (job, namespace, pod, upstream) (infercache_upstream_replicas{job="infercache", state="reachable"})
        == 0
      for: 1m
      labels:
        severity: critical
      annotations:
        summary: '{{ $labels.pod }} reaches no replica of {{ $labels.upstream }}.'
        description: Hits are still served, but misses fail. Run `infercache check` in the pod.
    - alert: InfercachePurgesNotShared
      expr: infercache_generations_unshared{job="infercache"} == 1
      for: 2m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.pod }} cannot read or write purges in its store.'
        description: It serves only answers younger than 30 s until the store is back.
    - alert: InfercacheTierFailing
      expr: max by (job, namespace, tier, operation) (infercache_tier_breaker_open{job="infercache"})
        == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The {{ $labels.tier }} tier fails to {{ $labels.operation }}.
        description: Calls pass it over, which costs hits. If only writes fail, it may be full.
    - alert: InfercacheModelNotRepeatable
      expr: sum by (job, namespace, model, reason) (rate(infercache_requests_total{job="infercache", reason=~"nondeterministic|replicas-differ"}[5m]))
        > 0
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.model }} is bypassed as {{ $labels.reason }}.'
        description: Finish its rollout, widen its `tolerance`, or stop caching it.
    - alert: InfercacheHitRatioFell
      expr: |-
        (
          1 - sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache", status=~"miss|partial|bypass"}[15m]))
          / (sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache"}[15m])) > 1)
        ) < 0.5 * (
          sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache", status!~"miss|partial|bypass"}[6h] offset 1h))
          / sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache"}[6h] offset 1h)) > 0.2
        )
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The hit ratio of {{ $labels.model }} has halved.
        description: Callers may send a new header that varies. Compare two calls with `infercache explain`.
    - alert: InfercacheSheddingMisses
      expr: sum by (job, namespace) (rate(infercache_requests_total{job="infercache", reason="overloaded"}[5m]))
        > 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Misses are refused because too many wait for the upstream.
        description: Add model replicas, or raise `limits.queued_fills` and `limits.bytes_in_flight`.
    - alert: InfercacheSaturated
      expr: rate(infercache_worker_cpu_seconds_total{job="infercache"}[5m]) / infercache_workers{job="infercache"}
        > 0.9 or rate(process_cpu_seconds_total{job="infercache"}[5m]) > 0.9
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.pod }} keeps its workers, or its supervisor, fully busy.'
        description: Raise the autoscaler's maxReplicas, or have clients open more connections.
    - alert: InfercachePinsFailing
      expr: max by (job, namespace) (infercache_pins_failing{job="infercache"}) > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Some pinned answers are not held.
        description: '`infercache pins` says which, and why.'
    - alert: InfercacheReloadFailed
      expr: infercache_config_reload_failed{job="infercache"} == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.pod }} could not reload its configuration.'
        description: It keeps its old settings, and may not start again. Its log names the mistake.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: infercache
  endpoints:
  - port: http
    path: /metrics
    interval: 15s
