image:
  repository: infercache
  tag: ""                          # the chart's appVersion if empty
imagePullSecrets: []               # as [{name: my-registry}]

# The gateway's infercache.yaml: any key of docs/configuration.md. `null` removes one of these.
# The ports of the pods, Services and NetworkPolicy follow the four addresses.
config:
  # On an IPv6 cluster, write "[::]:8101" and so on.
  listen: 0.0.0.0:8101
  rest_listen: 0.0.0.0:8100
  http_listen: 0.0.0.0:8102
  admin_listen: 0.0.0.0:8103

  workers: auto                    # as many as the container's CPU limit

  upstreams:
    default:
      addresses: ["triton:8001"]   # a headless Service, so that each replica is seen
      # The same servers' HTTP port, for REST calls. Change it whenever you change the addresses.
      # urls: ["http://triton:8000"]   # the default, while the addresses are those above

  # Name the models whose answers may be reused, as in [{match: "embed-*", ttl: 12h}].
  # With no rule, only those whose Triton config enables response_cache are cached.
  models: []

  # These fit the container's memory limit; docs/deployment.md has the sum.
  caches:
    local: {size: 512MiB}
  limits:
    bytes_in_flight: 256MiB
    message_size: 64MiB
    connection_age: 10m            # moves long-lived clients to pods that the autoscaler adds

  # Keep their sum 20 s below the pod's terminationGracePeriodSeconds: queued writes flush after them.
  drain: {delay: 5s, timeout: 30s}

# The gateway's container. Its CPU limit sets the number of workers under `workers: auto`, and the
# autoscaler acts well before that limit throttles.
resources:
  requests: {cpu: "2", memory: 1792Mi}
  limits: {cpu: "4", memory: 1792Mi}
terminationGracePeriodSeconds: 60
extraEnv: []                       # such as the password of a Redis of your own, from a Secret
extraVolumes: []                   # for TLS files, pinned requests or the disk tier
extraVolumeMounts: []

# The gateway's pods.
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

replicas: 2                        # only without the autoscaler
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 60               # percent of the request

# A Secret of your own with `admin-token`, and with Redis `redis-password`. If this is empty, an
# init container fills the Secret `infercache` with random values.
existingSecret: ""

networkPolicy:
  enabled: true

# One Redis behind the gateways' memory, so that they share answers, purges and pins.
redis:
  enabled: false
  image: redis:7.4-alpine
  maxMemory: 1gb
  resources:
    requests: {cpu: 250m, memory: 1536Mi}
    limits: {memory: 1536Mi}

# Memcached, which shares answers and purges but not pins. Only the NetworkPolicy guards it.
memcached:
  enabled: false
  image: memcached:1.6-alpine
  nodes: 1                         # or three or more: one of two is no majority
  megabytes: 1024                  # of each node
  resources:
    requests: {cpu: 250m, memory: 1280Mi}
    limits: {memory: 1280Mi}

# A ServiceMonitor, alerts and a dashboard. Needs the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}                       # what your Prometheus selects ServiceMonitors and rules by

# Triton in each gateway's pod, as its upstream. There is then no autoscaler.
sidecar:
  enabled: false
  image: tritonserver:24.10-py3
  modelsClaim: triton-models       # a claim that every pod can mount
  extraArgs: []
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {nvidia.com/gpu: 1}

# The predictor pods of an InferenceService in this namespace, as the upstream.
kserve:
  enabled: false
  inferenceService: my-model
  model: my-model                  # the name, or a glob, of the models to cache
  port: 9000                       # the runtime's own gRPC port: a headless Service maps no ports
  httpPort: 8080                   # and its own HTTP port
