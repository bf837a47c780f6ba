{{/* As a restartable init container, Triton starts before the gateway and stops after it has drained. */}}
{{- define "infercache.triton" -}}
- name: triton
  image: {{ .image | quote }}
  restartPolicy: Always
  args: {{ concat (list "tritonserver" "--model-repository=/models" "--grpc-address=127.0.0.1") .extraArgs | toJson }}
  env:
    - {name: HOME, value: /tmp}
  ports:
    - {name: triton-metrics, containerPort: 8002}
  startupProbe:
    httpGet: {path: /v2/health/ready, port: 8000}
    periodSeconds: 5
    failureThreshold: 120
  readinessProbe:
    httpGet: {path: /v2/health/live, port: 8000}
    periodSeconds: 5
    timeoutSeconds: 3
  resources: {{ toJson .resources }}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
  volumeMounts:
    - {name: models, mountPath: /models, readOnly: true}
    - {name: shared-memory, mountPath: /dev/shm}
{{- end }}
