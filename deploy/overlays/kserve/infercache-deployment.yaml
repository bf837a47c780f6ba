# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache
spec:
  template:
    spec:
      containers:
      - name: gateway
        env:
        - name: INFERCACHE_UPSTREAM
          value: infercache-predictors:9000
        - name: INFERCACHE_HTTP_UPSTREAM
          value: http://infercache-predictors:8080
        - name: POD_NAMESPACE
        - name: INFERCACHE_UPSTREAMS_DEFAULT_IDENTITY
          value: $(POD_NAMESPACE)/kserve,my-model,9000
        - name: INFERCACHE_MODEL
          value: my-model
