{{- $name := include "infercache.fullname" . }}
{{- $config := .Values.config }}
{{- $sidecar := .Values.sidecar.enabled }}
{{- $fillsSecret := not .Values.existingSecret }}
{{- range $store := list "redis" "memcached" }}
{{- $own := dig "caches" $store dict $config }}
{{- if and (get $.Values $store).enabled (or $own.host $own.url $own.nodes) }}
{{- fail (printf "%s.enabled runs one, but config.caches.%s names another; remove one of them" $store $store) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  {{- /* The autoscaler owns `replicas`, and each upgrade would set it back. */}}
  {{- if not (include "infercache.autoscaled" .) }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ include "infercache.selector" $name }}
  strategy:
    {{- if $sidecar }}
    # A surge would wait for a spare GPU.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{ include "infercache.labels" (list . $name .Values.podLabels) }}
      {{- /* The checksum rolls the pods when the settings change. */}}
      {{- $own := dict "kubectl.kubernetes.io/default-container" "gateway" "checksum/config" (include "infercache.settings" . | sha256sum) }}
      annotations: {{ merge $own .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "infercache.account" . | quote }}
      {{- include "infercache.pod" (dict "root" . "user" 65532 "writesVolumes" (dig "caches" "disk" "" .Values.config) "hasToken" (.Values.serviceAccount).automount) | nindent 6 }}
      {{- /* Triton stops after the gateway, and has 30 s of its own. */}}
      terminationGracePeriodSeconds: {{ add .Values.terminationGracePeriodSeconds (ternary 30 0 $sidecar) }}
      {{- include "infercache.spread" (dict "name" $name "constraints" .Values.topologySpreadConstraints) | nindent 6 }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if or $sidecar $fillsSecret }}
      initContainers:
      {{- end }}
        {{- if $sidecar }}
        {{- include "infercache.triton" .Values.sidecar | nindent 8 }}
        {{- end }}
        {{- if $fillsSecret }}
        - name: fill-secret
          {{- include "infercache.image" . | nindent 10 }}
          command: [python, /opt/infercache/fill_secret.py]
          args: [{{ quote $name }}, admin-token{{ if .Values.redis.enabled }}, redis-password{{ end }}]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          {{- include "infercache.confined" . | nindent 10 }}
          volumeMounts:
            - name: api-access
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
        {{- end }}
      containers:
        - name: gateway
          {{- include "infercache.image" . | nindent 10 }}
          args: [serve, --config, /etc/infercache/infercache.yaml]
          env:
            # For `infercache check` under `kubectl exec`.
            - {name: INFERCACHE_CONFIG, value: /etc/infercache/infercache.yaml}
            # Unset, or the image's values would win over the file's.
            - {name: INFERCACHE_LISTEN, value: ""}
            - {name: INFERCACHE_HTTP_LISTEN, value: ""}
            - name: INFERCACHE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "infercache.secret" . }}, key: admin-token}
            {{- $tiers := include "infercache.tiers" . }}
            {{- if and (contains "," $tiers) (not $config.tiers) }}
            - {name: INFERCACHE_TIERS, value: {{ quote $tiers }}}
            {{- end }}
            {{- if .Values.redis.enabled }}
            - {name: INFERCACHE_CACHES_REDIS_URL, value: "redis://{{ $name }}-redis:6379"}
            - name: INFERCACHE_CACHES_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "infercache.secret" . }}, key: redis-password}
            {{- end }}
            {{- if .Values.memcached.enabled }}
            - {name: INFERCACHE_CACHES_MEMCACHED_NODES, value: {{ include "infercache.memcachedNodes" . | quote }}}
            {{- end }}
            {{- include "infercache.upstreams" . | trim | nindent 12 }}
            {{- if .Values.kserve.enabled }}
            - {name: INFERCACHE_MODEL, value: {{ toJson .Values.kserve.model }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ include "infercache.port" $config.listen }}}
            {{- with $config.rest_listen }}
            - {name: rest, containerPort: {{ include "infercache.port" . }}}
            {{- end }}
            - {name: http, containerPort: {{ include "infercache.port" $config.http_listen }}}
            - {name: admin, containerPort: {{ include "infercache.port" $config.admin_listen }}}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          {{- include "infercache.confined" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/infercache, readOnly: true}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-config}
        {{- if $fillsSecret }}
        # Only the init container mounts this: the gateway holds no credential for the API server.
        - name: api-access
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
        {{- end }}
        {{- if $sidecar }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote .Values.sidecar.modelsClaim }}, readOnly: true}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
