# promtool's rule tests. A check without `exp_alerts` expects silence, and the series of a
# namespace called `fine` come close to firing but must not. Zeros are `0+0xN`, as `0xN` is hex.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="infercache", namespace="a", pod="p"}', values: 1 0+0x9}
      - {series: 'up{job="infercache", namespace="fine", pod="p"}', values: 0+0x10}
      - {series: 'up{job="infercache", namespace="fine", pod="q"}', values: 1x10}
    alert_rule_test:
      - {alertname: InfercacheDown, eval_time: 2m}
      - alertname: InfercacheDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: infercache, namespace: a}
            exp_annotations: &down
              summary: No gateway answers Prometheus.
              description: Check the pods, and that the NetworkPolicy admits Prometheus's namespace.
      # Every target has gone.
      - alertname: InfercacheDown
        eval_time: 20m
        exp_alerts:
          - {exp_labels: {severity: critical, job: infercache}, exp_annotations: *down}

  - interval: 1m
    input_series:
      - series: infercache_upstream_replicas{job="infercache", namespace="a", pod="p", upstream="u", state="reachable"}
        values: 2 0+0x9
      - series: infercache_upstream_replicas{job="infercache", namespace="a", pod="p", upstream="u", state="unreachable"}
        values: 0 2x9
      - series: infercache_upstream_replicas{job="infercache", namespace="fine", pod="p", upstream="u", state="reachable"}
        values: 2 0 1x8
    alert_rule_test:
      - {alertname: InfercacheUpstreamUnreachable, eval_time: 1m}
      - alertname: InfercacheUpstreamUnreachable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: infercache, namespace: a, pod: p, upstream: u}
            exp_annotations:
              summary: p reaches no replica of u.
              description: Hits are still served, but misses fail. Run `infercache check` in the pod.

  - interval: 1m
    input_series:
      - {series: 'infercache_generations_unshared{job="infercache", namespace="a", pod="p"}', values: 0 1x9}
      - {series: 'infercache_generations_unshared{job="infercache", namespace="fine", pod="p"}', values: 0 1 0 1}
    alert_rule_test:
      - {alertname: InfercachePurgesNotShared, eval_time: 2m}
      - alertname: InfercachePurgesNotShared
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: a, pod: p}
            exp_annotations:
              summary: p cannot read or write purges in its store.
              description: It serves only answers younger than 30 s until the store is back.

  - interval: 1m
    input_series:
      - series: infercache_tier_breaker_open{job="infercache", namespace="a", pod="p", tier="redis", operation="write"}
        values: 0 1x9
      - series: infercache_tier_breaker_open{job="infercache", namespace="a", pod="q", tier="redis", operation="write"}
        values: 0+0x10
      - series: infercache_tier_breaker_open{job="infercache", namespace="fine", pod="p", tier="redis", operation="read"}
        values: 0 1 1 0 1x6
    alert_rule_test:
      - {alertname: InfercacheTierFailing, eval_time: 5m}
      - alertname: InfercacheTierFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: a, tier: redis, operation: write}
            exp_annotations:
              summary: The redis tier fails to write.
              description: Calls pass it over, which costs hits. If only writes fail, it may be full.

  - interval: 1m
    input_series:
      - series: infercache_requests_total{job="infercache", namespace="a", model="m", reason="nondeterministic"}
        values: 0+5x40
      - series: infercache_requests_total{job="infercache", namespace="b", model="m", reason="overloaded"}
        values: 0+5x40
      # A rollout that ends, and one burst.
      - series: infercache_requests_total{job="infercache", namespace="fine", model="m", reason="replicas-differ"}
        values: 0+5x10 50x30
      - series: infercache_requests_total{job="infercache", namespace="fine", model="m", reason="overloaded"}
        values: 0 9x40
    alert_rule_test:
      - {alertname: InfercacheModelNotRepeatable, eval_time: 30m}
      - alertname: InfercacheModelNotRepeatable
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: a, model: m, reason: nondeterministic}
            exp_annotations:
              summary: m is bypassed as nondeterministic.
              description: Finish its rollout, widen its `tolerance`, or stop caching it.
      - {alertname: InfercacheSheddingMisses, eval_time: 5m}
      - alertname: InfercacheSheddingMisses
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: b}
            exp_annotations:
              summary: Misses are refused because too many wait for the upstream.
              description: Add model replicas, or raise `limits.queued_fills` and `limits.bytes_in_flight`.

  # Seven hours at 90% hits, and then none. The others fall to 60%, are idle, or never hit much.
  - interval: 5m
    input_series:
      - series: infercache_requests_total{job="infercache", namespace="a", model="m", status="hit"}
        values: 0+900x84 75600x12
      - series: infercache_requests_total{job="infercache", namespace="a", model="m", status="miss"}
        values: 0+100x84 9400+1000x12
      - series: infercache_requests_total{job="infercache", namespace="fine", model="dips", status="hit"}
        values: 0+900x84 76200+600x12
      - series: infercache_requests_total{job="infercache", namespace="fine", model="dips", status="miss"}
        values: 0+100x84 8800+400x12
      - series: infercache_requests_total{job="infercache", namespace="fine", model="idle", status="hit"}
        values: 0+9x84 756x12
      - series: infercache_requests_total{job="infercache", namespace="fine", model="idle", status="miss"}
        values: 0+1x84 94+10x12
      - series: infercache_requests_total{job="infercache", namespace="fine", model="cold", status="hit"}
        values: 0+100x84 8400x12
      - series: infercache_requests_total{job="infercache", namespace="fine", model="cold", status="miss"}
        values: 0+900x84 76600+1000x12
    alert_rule_test:
      - {alertname: InfercacheHitRatioFell, eval_time: 7h15m}
      - alertname: InfercacheHitRatioFell
        eval_time: 7h40m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: a, model: m}
            exp_annotations:
              summary: The hit ratio of m has halved.
              description: Callers may send a new header that varies. Compare two calls with `infercache explain`.

  - interval: 1m
    input_series:
      - {series: 'infercache_workers{job="infercache", pod="workers"}', values: 4x30}
      - {series: 'infercache_worker_cpu_seconds_total{job="infercache", pod="workers"}', values: 0+230x30}
      - {series: 'process_cpu_seconds_total{job="infercache", pod="supervisor"}', values: 0+58x30}
      - {series: 'infercache_workers{job="infercache", namespace="fine"}', values: 4x30}
      - {series: 'infercache_worker_cpu_seconds_total{job="infercache", namespace="fine"}', values: 0+200x30}
      - {series: 'process_cpu_seconds_total{job="another", namespace="fine"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: InfercacheSaturated, eval_time: 15m}
      - alertname: InfercacheSaturated
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, pod: workers}
            exp_annotations:
              summary: workers keeps its workers, or its supervisor, fully busy.
              description: &busy Raise the autoscaler's maxReplicas, or have clients open more connections.
          - exp_labels: {severity: warning, job: infercache, pod: supervisor}
            exp_annotations:
              summary: supervisor keeps its workers, or its supervisor, fully busy.
              description: *busy

  - interval: 1m
    input_series:
      - {series: 'infercache_pins_failing{job="infercache", namespace="a", pod="p"}', values: 0 2x20}
      - {series: 'infercache_pins_failing{job="infercache", namespace="fine", pod="p"}', values: 1x10 0+0x10}
    alert_rule_test:
      - {alertname: InfercachePinsFailing, eval_time: 15m}
      - alertname: InfercachePinsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: a}
            exp_annotations:
              summary: Some pinned answers are not held.
              description: "`infercache pins` says which, and why."

  - interval: 1m
    input_series:
      - {series: 'infercache_config_reload_failed{job="infercache", namespace="a", pod="p"}', values: 0 1x9}
      - {series: 'infercache_config_reload_failed{job="infercache", namespace="fine", pod="p"}', values: 1 1 0+0x8}
      - {series: 'infercache_config_reload_failed{job="another-release", namespace="fine"}', values: 1x10}
    alert_rule_test:
      - {alertname: InfercacheReloadFailed, eval_time: 5m}
      - alertname: InfercacheReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: infercache, namespace: a, pod: p}
            exp_annotations:
              summary: p could not reload its configuration.
              description: It keeps its old settings, and may not start again. Its log names the mistake.
