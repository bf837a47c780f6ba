{{- if .Values.memcached.enabled }}
# Keys are spread by each node's name, which a StatefulSet keeps.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: infercache-memcached
  labels: {app.kubernetes.io/name: infercache-memcached}
spec:
  serviceName: infercache-memcached
  replicas: {{ int .Values.memcached.nodes }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: infercache-memcached}
  template:
    metadata:
      labels: {app.kubernetes.io/name: infercache-memcached}
    spec:
      {{- include "infercache.pod" (dict "root" . "user" 11211) | nindent 6 }}
      {{- include "infercache.spread" "infercache-memcached" | nindent 6 }}
      containers:
        - name: memcached
          image: {{ quote .Values.memcached.image }}
          command: [memcached]
          # Each process of each gateway has a pool, which soon passes the default of 1024.
          args: [--port=11211, --memory-limit={{ int .Values.memcached.megabytes }}, --conn-limit=8192]
          ports:
            - {name: memcached, containerPort: 11211}
          readinessProbe:
            tcpSocket: {port: memcached}
            periodSeconds: 2
          resources: {{ toJson .Values.memcached.resources }}
          {{- include "infercache.confined" . | nindent 10 }}
---
# A name resolves before its pod is ready, so that no "no such host" is cached.
apiVersion: v1
kind: Service
metadata:
  name: infercache-memcached
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: infercache-memcached}
  ports:
    - {name: memcached, port: 11211, targetPort: memcached}
---
# Purges need most of the nodes.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: infercache-memcached
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: infercache-memcached}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "infercache.storePolicy" (dict "name" "infercache-memcached" "port" 11211) }}
{{- end }}
{{- end }}
