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
        - name: INFERCACHE_MODEL
          value: my-model
