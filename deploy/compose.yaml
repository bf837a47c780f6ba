# The gateway and Redis in front of Triton, on one host:
#   MODEL_REPOSITORY=/path/to/models docker compose -f deploy/compose.yaml up
name: infercache
services:
  gateway:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: infercache:0.3.0
    command: [serve, --config, /etc/infercache/infercache.yaml]
    environment:
      INFERCACHE_CONFIG: /etc/infercache/infercache.yaml   # for `infercache check`
      # Unset, or the image's values would win over the file's.
      INFERCACHE_LISTEN: ""
      INFERCACHE_HTTP_LISTEN: ""
      # Reached with `docker compose exec`, so it needs no token.
      INFERCACHE_ADMIN_LISTEN: 127.0.0.1:8103
      INFERCACHE_CACHES_REDIS_URL: redis://redis:6379
      INFERCACHE_TIERS: local,redis
      # As many as mem_limit allows for. With no CPU limit, `auto` would start one for each core.
      INFERCACHE_WORKERS: "4"
    volumes: ["./base:/etc/infercache:ro"]
    ports: ["127.0.0.1:8100:8100", "127.0.0.1:8101:8101", "127.0.0.1:8102:8102"]
    read_only: true
    cap_drop: [ALL]
    mem_limit: 2304m
    stop_grace_period: 60s
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
      triton: {condition: service_started}
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --maxmemory, 1gb, --maxmemory-policy, volatile-lfu, --save, ""]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
    restart: unless-stopped
  triton:
    image: ${TRITON_IMAGE:-nvcr.io/nvidia/tritonserver:25.10-py3}
    command: [tritonserver, --model-repository=/models]
    volumes: ["${MODEL_REPOSITORY:?give the absolute path of a model repository}:/models:ro"]
    shm_size: 1g
    restart: unless-stopped
