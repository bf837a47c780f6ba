{{- if .Values.kserve.enabled }}
{{- $kserve := .Values.kserve }}
{{- $name := printf "%s-kserve" (include "infercache.fullname" .) }}
{{- $service := include "infercache.kserveService" . }}
{{- $program := .Files.Get "files/follow_kserve.py" }}
# The InferenceService's own pods. Through KServe's Service or ingress the gateway could not tell the
# replicas apart, so it would miss reloads and rollouts. The Deployment below writes the selector.
apiVersion: v1
kind: Service
{{ include "infercache.metadata" (list . $service $name) }}
spec:
  clusterIP: None
  # Without a selector the default is dual stack, and a single-stack cluster would then refuse one.
  ipFamilyPolicy: SingleStack
  ports:
    - {name: grpc, port: {{ int $kserve.port }}, appProtocol: kubernetes.io/h2c}
    - {name: rest, port: {{ include "infercache.kserveHttpPort" . }}, appProtocol: http}
---
apiVersion: apps/v1
kind: Deployment
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  replicas: 1
  # Two at once could follow different InferenceServices, and undo each other's work.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "infercache.selector" $name }}
  template:
    metadata:
      labels: {{ include "infercache.labels" (list . $name) }}
      annotations: {checksum/program: {{ sha256sum $program | quote }}}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "infercache.pod" (dict "root" . "user" 65532 "hasToken" true) | nindent 6 }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      containers:
        - name: follow-kserve
          {{- include "infercache.image" . | nindent 10 }}
          command: [python, /etc/infercache/follow_kserve.py]
          args: {{ list $service $kserve.inferenceService $kserve.component | compact | toJson }}
          env:
            - {name: PYTHONPATH, value: /opt/infercache}   # where the image has fill_secret.py
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          {{- include "infercache.confined" . | nindent 10 }}
          volumeMounts:
            - {name: program, mountPath: /etc/infercache, readOnly: true}
      volumes:
        - name: program
          configMap: {name: {{ $name }}}
---
apiVersion: v1
kind: ConfigMap
{{ include "infercache.metadata" (list . $name $name) }}
data:
  follow_kserve.py: |
    {{- trim $program | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "infercache.metadata" (list . $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "infercache.metadata" (list . $name $name) }}
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    resourceNames: [{{ quote $kserve.inferenceService }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ $service }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "infercache.metadata" (list . $name $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}}
{{- end }}
