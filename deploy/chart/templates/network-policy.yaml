{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: infercache
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: infercache}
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
            matchLabels: {app.kubernetes.io/name: infercache}
        - podSelector:
            matchLabels: {infercache/admin: "true"}
{{- end }}
