# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: v1
kind: Service
metadata:
  name: infercache-predictors
spec:
  clusterIP: None
  selector:
    serving.kserve.io/inferenceservice: my-model
    component: predictor
  ports:
  - name: grpc
    port: 9000
    appProtocol: kubernetes.io/h2c
  - name: rest
    port: 8080
    appProtocol: http
