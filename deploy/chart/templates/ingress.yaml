{{- with $port := include "infercache.ingressPort" . }}
{{- $name := include "infercache.fullname" $ }}
{{- $ingress := $.Values.ingress }}
{{- if and (eq $port "rest") (not $.Values.config.rest_listen) }}
{{- fail "the Ingress leads to the REST port, but config.rest_listen is null; set it, or set ingress.port to grpc" }}
{{- end }}
{{- if not $ingress.hosts }}
{{- fail "ingress.enabled needs ingress.hosts, as in [{host: models.example}]" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "infercache.metadata" (list $ $name $name) }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tls }}
  tls: {{ toJson . }}
  {{- end }}
  rules:
    {{- range $ingress.hosts }}
    - host: {{ .host | default "" | quote }}
      http:
        paths:
          {{- range .paths | default (list (dict "path" "/")) }}
          - path: {{ quote .path }}
            pathType: {{ .pathType | default "Prefix" }}
            backend:
              service: {name: {{ quote $name }}, port: {name: {{ $port }}}}
          {{- end }}
    {{- end }}
{{- end }}
