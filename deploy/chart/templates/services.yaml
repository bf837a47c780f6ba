{{- $name := include "infercache.fullname" . }}
{{- $config := .Values.config }}
{{- $service := .Values.service | default dict }}
{{- /* The status page and the metrics ask for no password, so they stay inside the cluster. */}}
{{- $isExternal := include "infercache.isExternal" . }}
{{- $monitoring := printf "{name: http, port: %s, targetPort: http}" (include "infercache.port" $config.http_listen) }}
apiVersion: v1
kind: Service
{{ include "infercache.metadata" (list . $name $name $service.labels) }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if $isExternal }}
  type: {{ $service.type }}
  {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{ include "infercache.selector" $name }}
  ports:
    - {name: grpc, port: {{ $service.grpcPort | default (include "infercache.port" $config.listen) }}, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- with $config.rest_listen }}
    - {name: rest, port: {{ $service.port | default (include "infercache.port" .) }}, targetPort: rest, appProtocol: http}
    {{- end }}
    {{- if not $isExternal }}
    - {{ $monitoring }}
    {{- end }}
---
# Resolves to every pod, for `purge` and `pin`. A pod that is draining still answers from its cache,
# so it is listed too.
apiVersion: v1
kind: Service
{{ include "infercache.metadata" (list . (printf "%s-admin" $name) $name) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "infercache.selector" $name }}
  ports:
    - {name: admin, port: {{ include "infercache.port" $config.admin_listen }}, targetPort: admin, appProtocol: kubernetes.io/h2c}
    {{- if $isExternal }}
    - {{ $monitoring }}
    {{- end }}
