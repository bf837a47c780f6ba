# Generated from deploy/chart by `make manifests`, which overwrites edits.
# On an IPv6 cluster, write "[::]:8101" and so on.
listen: 0.0.0.0:8101
rest_listen: 0.0.0.0:8100
http_listen: 0.0.0.0:8102
admin_listen: 0.0.0.0:8103

workers: auto                    # as many as the container's CPU limit

# The model servers. An address is best that of a headless Service, so that each replica is seen.
# `urls` are the same servers' HTTP ports.
upstreams:
  default:
    addresses: ["triton:8001"]
    urls: ["http://triton:8000"]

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
