apiVersion: v1
kind: Service
metadata:
  name: infercache
  labels: {app.kubernetes.io/name: infercache}
spec:
  selector: {app.kubernetes.io/name: infercache}
  ports:
    - {name: grpc, port: {{ include "infercache.port" .Values.config.listen }}, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- with .Values.config.rest_listen }}
    - {name: rest, port: {{ include "infercache.port" . }}, targetPort: rest, appProtocol: http}
    {{- end }}
    - {name: http, port: {{ include "infercache.port" .Values.config.http_listen }}, targetPort: http}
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
    - {name: admin, port: {{ include "infercache.port" .Values.config.admin_listen }}, targetPort: admin, appProtocol: kubernetes.io/h2c}
