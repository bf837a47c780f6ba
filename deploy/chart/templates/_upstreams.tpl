{{/* As a JSON list, the variables of `extraEnv` that say where an upstream is. */}}
{{- define "infercache.upstreamEnv" -}}
{{- $found := list }}
{{- range .Values.extraEnv }}
{{- if regexMatch "^INFERCACHE_+(UPSTREAMS?|HTTP_UPSTREAM|UPSTREAMS_.+_(ADDRESSES|URLS))$" .name }}
{{- $found = append $found . }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/*
The gateway's settings, as YAML. Triton's HTTP port is no default in values.yaml, because Helm would
keep it beside a user's own `addresses`, and REST calls would then reach another server than gRPC's.
*/}}
{{- define "infercache.settings" -}}
{{- $config := deepCopy .Values.config }}
{{- $default := dig "upstreams" "default" dict $config | default dict }}
{{- $isStock := and (deepEqual $default.addresses (list "triton:8001")) (eq (include "infercache.upstreamEnv" .) "[]") }}
{{- if and $isStock $config.rest_listen (not (hasKey $default "urls")) }}
{{- $_ := set $default "urls" (list "http://triton:8000") }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The variables that point the gateway at a sidecar or at predictors, and give each identity. */}}
{{- define "infercache.upstreams" -}}
{{- $upstreams := (include "infercache.settings" . | fromYaml).upstreams | default dict }}
{{- $extraEnv := include "infercache.upstreamEnv" . | fromJsonArray }}
{{- $given := list }}
{{- range .Values.extraEnv }}
{{- $given = append $given .name }}
{{- end }}
{{- /* What tells an upstream from others in the namespace: in words, and what only a digest can hold. */}}
{{- $servers := dict }}
{{- range $name, $upstream := $upstreams }}
{{- $_ := set $servers $name (dict "words" (concat ($upstream.addresses | default list) ($upstream.urls | default list)) "more" $extraEnv) }}
{{- end }}
{{- $address := "" }}
{{- $url := "" }}
{{- if .Values.sidecar.enabled }}
{{- with .Values.sidecar }}
{{- $address = "127.0.0.1:8001" }}
{{- $url = "http://127.0.0.1:8000" }}
{{- $_ := set $servers "default" (dict "words" (list "sidecar" .modelsClaim .image) "more" (concat $extraEnv .extraArgs)) }}
{{- end }}
{{- else if .Values.kserve.enabled }}
{{- with .Values.kserve }}
{{- $address = printf "infercache-predictors:%d" (int .port) }}
{{- $url = printf "http://infercache-predictors:%d" (int .httpPort) }}
{{- $_ := set $servers "default" (dict "words" (list "kserve" .inferenceService (int .port)) "more" $extraEnv) }}
{{- end }}
{{- end }}
{{- if $address }}
- {name: INFERCACHE_UPSTREAM, value: {{ quote $address }}}
{{- $own := dig "upstreams" "default" dict .Values.config | default dict }}
{{- if and .Values.config.rest_listen (not (hasKey $own "urls")) (not (has "INFERCACHE_HTTP_UPSTREAM" $given)) (not (has "INFERCACHE_UPSTREAMS_DEFAULT_URLS" $given)) }}
- {name: INFERCACHE_HTTP_UPSTREAM, value: {{ quote $url }}}
{{- end }}
{{- end }}
# An address such as triton:8001 is the same text in every namespace.
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
{{- range $name, $server := $servers }}
{{- $variable := printf "INFERCACHE_%s" (regexReplaceAll "[^A-Z0-9]+" (printf "UPSTREAMS_%s_IDENTITY" $name | upper) "_") }}
{{- if not (or (dig $name "identity" "" $upstreams) (has $variable $given)) }}
{{- $words := $server.words }}
{{- with $server.more }}
{{- $words = append $words (toJson . | sha256sum | trunc 32) }}
{{- end }}
- {name: {{ $variable }}, value: {{ printf "$(POD_NAMESPACE)/%s" (join "," $words) | quote }}}
{{- end }}
{{- end }}
{{- end }}
