{{- if .Values.memcached.enabled }}
{{- $name := printf "%s-memcached" (include "infercache.fullname" .) }}
# Keys are spread by each node's name, which a StatefulSet keeps.
apiVersion: apps/v1
kind: StatefulSet
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  serviceName: {{ $name }}
  replicas: {{ int .Values.memcached.nodes }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ include "infercache.selector" $name }}
  template:
    metadata:
      labels: {{ include "infercache.storeLabels" (list . $name) }}
    spec:
      {{- include "infercache.pod" (dict "root" . "user" 11211) | nindent 6 }}
      {{- include "infercache.spread" (dict "name" $name) | nindent 6 }}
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
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "infercache.selector" $name }}
  ports:
    - {name: memcached, port: 11211, targetPort: memcached}
---
# Purges need most of the nodes.
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "infercache.selector" $name }}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "infercache.storePolicy" (dict "root" . "name" $name "port" 11211) }}
{{- end }}
{{- end }}
