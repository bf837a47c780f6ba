# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache
spec:
  template:
    spec:
      initContainers:
      - name: fill-secret
        args:
        - infercache
        - admin-token
        - redis-password
      containers:
      - name: gateway
        env:
        - name: INFERCACHE_TIERS
          value: local,redis
        - name: INFERCACHE_CACHES_REDIS_URL
          value: redis://infercache-redis:6379
        - name: INFERCACHE_CACHES_REDIS_PASSWORD
          valueFrom:
            secretKeyRef:
              name: infercache
              key: redis-password
