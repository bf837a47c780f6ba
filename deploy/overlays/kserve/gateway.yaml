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
            # The runtime's own gRPC port: a headless Service maps no ports.
            - {name: INFERCACHE_UPSTREAM, value: "infercache-predictors:9000"}
            - {name: INFERCACHE_MODEL, value: my-model}
