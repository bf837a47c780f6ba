{{- if .Values.redis.enabled }}
{{- $name := printf "%s-redis" (include "infercache.fullname" .) }}
apiVersion: apps/v1
kind: Deployment
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  replicas: 1
  # Two at once would each hear only some of the purges.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "infercache.selector" $name }}
  template:
    metadata:
      labels: {{ include "infercache.storeLabels" (list . $name) }}
    spec:
      {{- include "infercache.pod" (dict "root" . "user" 999) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          # volatile-*: answers expire and may be evicted; generations and pins do not and may not.
          args:
            - --port
            - "6379"
            - --requirepass
            - $(REDIS_PASSWORD)
            - --maxmemory
            - {{ quote .Values.redis.maxMemory }}
            - --maxmemory-policy
            - volatile-lfu
            - --save
            - ""
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "infercache.secret" . }}, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          resources: {{ toJson .Values.redis.resources }}
          {{- include "infercache.confined" . | nindent 10 }}
---
apiVersion: v1
kind: Service
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  selector: {{ include "infercache.selector" $name }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "infercache.storePolicy" (dict "root" . "name" $name "port" 6379) }}
{{- end }}
{{- end }}
