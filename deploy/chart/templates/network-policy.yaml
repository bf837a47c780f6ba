{{- if .Values.networkPolicy.enabled }}
{{- $name := include "infercache.fullname" . }}
{{- $addresses := dict "grpc" .Values.config.listen "rest" .Values.config.rest_listen }}
{{- $published := list }}
{{- range $port, $address := $addresses }}
{{- if and $address (or (include "infercache.isExternal" $) (eq $port (include "infercache.ingressPort" $))) }}
{{- $published = append $published (dict "port" (include "infercache.port" $address | int)) }}
{{- end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "infercache.metadata" (list . $name $name) }}
spec:
  podSelector:
    matchLabels: {{ include "infercache.selector" $name }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- with .Values.config.rest_listen }}
        - port: {{ include "infercache.port" . }}
        {{- end }}
        - port: {{ include "infercache.port" .Values.config.listen }}
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {infercache/client: "true"}
    - ports:
        - port: {{ include "infercache.port" .Values.config.http_listen }}
        {{- if .Values.sidecar.enabled }}
        - port: 8002   # Triton's metrics
        {{- end }}
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
        - namespaceSelector:
            matchLabels: {infercache/monitor: "true"}
    - ports:
        - port: {{ include "infercache.port" .Values.config.admin_listen }}
      from:
        - podSelector:
            matchLabels: {{ include "infercache.selector" $name }}
        - podSelector:
            matchLabels: {infercache/admin: "true"}
    {{- with $published }}
    # The chart cannot know where a load balancer or an ingress controller calls from.
    - ports: {{ toJson . }}
      {{- with $.Values.networkPolicy.publishedTo }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
