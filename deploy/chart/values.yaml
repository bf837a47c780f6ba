# docs/deployment.md explains these values.
image:
  repository: infercache
  tag: ""                          # the chart's appVersion, if this and the digest are empty
  digest: ""                       # as sha256:...
  pullPolicy: ""                   # Always, IfNotPresent or Never. If empty, Kubernetes chooses by the tag
imagePullSecrets: []               # as [{name: my-registry}]

# Objects are named RELEASE-infercache, or RELEASE if that contains "infercache".
nameOverride: ""                   # in place of "infercache" there
fullnameOverride: ""               # in place of the whole name
commonLabels: {}                   # for every object and pod

# The gateway's infercache.yaml: any key of docs/configuration.md. `null` removes one of these.
# The ports of the pods, Services and NetworkPolicy follow the four addresses.
config:
  # On an IPv6 cluster, write "[::]:8101" and so on.
  listen: 0.0.0.0:8101
  rest_listen: 0.0.0.0:8100
  http_listen: 0.0.0.0:8102
  admin_listen: 0.0.0.0:8103

  workers: auto                    # as many as the container's CPU limit

  # The model servers. An address is best that of a headless Service, so that each replica is seen.
  # `urls` are the same servers' HTTP ports. If you give no upstream, the chart uses this one:
  # upstreams:
  #   default:
  #     addresses: ["triton:8001"]
  #     urls: ["http://triton:8000"]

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
  requests: {cpu: "2", memory: 2304Mi}
  limits: {cpu: "4", memory: 2304Mi}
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
topologySpreadConstraints: []      # in place of a spread over the nodes. `labelSelector` may be left out

# Every pod of the release. The two contexts replace the chart's own key by key, and `null` removes a key.
priorityClassName: ""
podSecurityContext: {}
securityContext: {}                # of each container but Triton's

serviceAccount:
  create: true
  name: ""                         # the objects' name if empty
  annotations: {}
  automount: false                 # the gateway itself never calls the API server

# The Service that clients call.
service:
  type: ClusterIP                  # or NodePort or LoadBalancer
  # port: 80                       # for REST. By default, the port of config.rest_listen
  # grpcPort: 8001                 # by default, the port of config.listen
  labels: {}
  annotations: {}
  loadBalancerSourceRanges: []

ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts:
    - host: infercache.local
      paths: [{path: /, pathType: Prefix}]
  tls: []                          # as [{secretName: my-certificate, hosts: [infercache.local]}]
  port: rest                       # or grpc

replicas: 2                        # only without the autoscaler
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 60               # percent of the request

# A Secret of your own with `admin-token`, and with Redis `redis-password`. If this is empty, an
# init container fills the release's own Secret with random values.
existingSecret: ""

networkPolicy:
  enabled: true
  # Who may reach a port that an Ingress, a NodePort or a LoadBalancer publishes, as the peers of a
  # NetworkPolicy. If this is empty, anyone may.
  publishedTo: []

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
  image: nvcr.io/nvidia/tritonserver:25.10-py3
  modelsClaim: triton-models       # a claim that every pod can mount
  extraArgs: []
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {nvidia.com/gpu: 1}

# The stable pods of an InferenceService in this namespace, as the upstream.
kserve:
  enabled: false
  inferenceService: my-model
  component: ""                    # predictor or transformer. If empty, the transformer if there is one
  model: my-model                  # the name, or a glob, of the models to cache
  port: 9000                       # that component's own gRPC port. KServe's Python server has 8081
  httpPort: 8080                   # and its own HTTP port
