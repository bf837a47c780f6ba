{{- /*
`helm upgrade --reuse-values` renders with the values.yaml of the chart that it replaces. So the
templates read each value that chart 0.1.0 lacked as one that may be missing, like `(.Values.service).type`.
*/}}

{{/* The port of an address. */}}
{{- define "infercache.port" -}}
{{ splitList ":" . | last }}
{{- end }}

{{/* Empty for false. A gateway's CPU says nothing of how many GPUs a sidecar needs. */}}
{{- define "infercache.autoscaled" -}}
{{ if and .Values.autoscaling.enabled (not .Values.sidecar.enabled) }}true{{ end }}
{{- end }}

{{/* Whether the clients' Service can be reached from outside the cluster. Empty for false. */}}
{{- define "infercache.isExternal" -}}
{{ if has (.Values.service).type (list "NodePort" "LoadBalancer") }}true{{ end }}
{{- end }}

{{/* The name of the port that the Ingress leads to. Empty if there is no Ingress. */}}
{{- define "infercache.ingressPort" -}}
{{ if (.Values.ingress).enabled }}{{ .Values.ingress.port | default "rest" }}{{ end }}
{{- end }}

{{/* The caches of `config` and those that the chart runs, fastest first. */}}
{{- define "infercache.tiers" -}}
{{- $tiers := list }}
{{- range list "local" "disk" "memcached" "redis" }}
{{- if or (hasKey ($.Values.config.caches | default dict) .) (get $.Values . | default dict).enabled }}
{{- $tiers = append $tiers . }}
{{- end }}
{{- end }}
{{- join "," $tiers }}
{{- end }}

{{- define "infercache.memcachedNodes" -}}
{{- $name := printf "%s-memcached" (include "infercache.fullname" .) }}
{{- range $i := until (int .Values.memcached.nodes) }}
{{- if $i }},{{ end }}{{ $name }}-{{ $i }}.{{ $name }}:11211
{{- end }}
{{- end }}

{{/* Admits only the release's gateways to a store. Takes the root, and the store's name and port. */}}
{{- define "infercache.storePolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "infercache.metadata" (list .root .name .name) }}
spec:
  podSelector:
    matchLabels: {{ include "infercache.selector" .name }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .port }}}]
      from:
        - podSelector:
            matchLabels: {{ include "infercache.fullname" .root | include "infercache.selector" }}
{{- end }}
