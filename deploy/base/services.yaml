apiVersion: v1
kind: Service
metadata:
  name: infercache
  labels: {app.kubernetes.io/name: infercache}
spec:
  selector: {app.kubernetes.io/name: infercache}
  ports:
    - {name: grpc, port: 8101, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: rest, port: 8100, targetPort: rest, appProtocol: http}
    - {name: http, port: 8102, targetPort: http}
---
# Resolves to every pod, for `purge` and `pin`. A pod that is draining still answers from its cache,
# so it is listed too.
apiVersion: v1
kind: Service
metadata:
  name: infercache-admin
  labels: {app.kubernetes.io/name: infercache}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: infercache}
  ports:
    - {name: admin, port: 8103, targetPort: admin, appProtocol: kubernetes.io/h2c}
