groups:
  - name: infercache
    rules:
      - alert: InfercacheDown
        expr: max by (job, namespace) (up{job="infercache"}) == 0 or absent(up{job="infercache"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers Prometheus.
          description: Check the pods, and that the NetworkPolicy admits Prometheus's namespace.
      - alert: InfercacheUpstreamUnreachable
        expr: sum by (job, namespace, pod, upstream) (infercache_upstream_replicas{job="infercache", state="reachable"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} reaches no replica of {{ $labels.upstream }}."
          description: Hits are still served, but misses fail. Run `infercache check` in the pod.
      - alert: InfercachePurgesNotShared
        expr: infercache_generations_unshared{job="infercache"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot read or write purges in its store."
          description: It serves only answers younger than 30 s until the store is back.
      - alert: InfercacheTierFailing
        expr: max by (job, namespace, tier, operation) (infercache_tier_breaker_open{job="infercache"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.tier }} tier fails to {{ $labels.operation }}."
          description: Calls pass it over, which costs hits. If only writes fail, it may be full.
      - alert: InfercacheModelNotRepeatable
        expr: >-
          sum by (job, namespace, model, reason)
          (rate(infercache_requests_total{job="infercache", reason=~"nondeterministic|replicas-differ"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is bypassed as {{ $labels.reason }}."
          description: Finish its rollout, widen its `tolerance`, or stop caching it.
      - alert: InfercacheHitRatioFell
        expr: >-
          (
            1 - sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache", status=~"miss|partial|bypass"}[15m]))
            / (sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache"}[15m])) > 1)
          ) < 0.5 * (
            sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache", status!~"miss|partial|bypass"}[6h] offset 1h))
            / sum by (job, namespace, model) (rate(infercache_requests_total{job="infercache"}[6h] offset 1h)) > 0.2
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hit ratio of {{ $labels.model }} has halved."
          description: Callers may send a new header that varies. Compare two calls with `infercache explain`.
      - alert: InfercacheSheddingMisses
        expr: sum by (job, namespace) (rate(infercache_requests_total{job="infercache", reason="overloaded"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Misses are refused because too many wait for the upstream.
          description: Add model replicas, or raise `limits.queued_fills` and `limits.bytes_in_flight`.
      - alert: InfercacheSaturated
        expr: >-
          rate(infercache_worker_cpu_seconds_total{job="infercache"}[5m])
          / infercache_workers{job="infercache"} > 0.9
          or rate(process_cpu_seconds_total{job="infercache"}[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps its workers, or its supervisor, fully busy."
          description: Raise the autoscaler's maxReplicas, or have clients open more connections.
      - alert: InfercachePinsFailing
        expr: max by (job, namespace) (infercache_pins_failing{job="infercache"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some pinned answers are not held.
          description: "`infercache pins` says which, and why."
      - alert: InfercacheReloadFailed
        expr: infercache_config_reload_failed{job="infercache"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} could not reload its configuration."
          description: It keeps its old settings, and may not start again. Its log names the mistake.
