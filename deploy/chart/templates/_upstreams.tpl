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

{{- define "infercache.kserveService" -}}
{{ include "infercache.fullname" . }}-predictors
{{- end }}

{{- define "infercache.kserveHttpPort" -}}
{{ .Values.kserve.httpPort | default 8080 }}
{{- end }}

{{/*
The gateway's settings, as YAML.

Triton at `triton:8001` is the default upstream of values that do not say where theirs is. It is not
in values.yaml, because Helm would merge it into every user's upstreams. A gateway for HTTP servers
would then wait for a Triton that does not exist, or send REST calls to another server than gRPC's.
*/}}
{{- define "infercache.settings" -}}
{{- $config := deepCopy .Values.config }}
{{- $triton := dict "addresses" (list "triton:8001") "urls" (list "http://triton:8000") }}
{{- $given := $config.upstreams | default dict }}
{{- $upstreams := dict }}
{{- $hasGrpc := false }}
{{- range $name, $upstream := $given }}
{{- if kindIs "map" $upstream }}
{{- $_ := set $upstreams $name (include "infercache.overridden" (list dict $upstream) | fromJson) }}
{{- $hasGrpc = or $hasGrpc $upstream.addresses }}
{{- end }}
{{- end }}
{{- if eq (include "infercache.upstreamEnv" .) "[]" }}
{{- /* Beside other gRPC servers, a rule that names no upstream is for the default one. */}}
{{- $isNeeded := empty $upstreams }}
{{- range $config.models }}
{{- $isNeeded = or $isNeeded (and $hasGrpc (not $config.routes) (eq (.upstream | default "default") "default")) }}
{{- end }}
{{- if and $isNeeded (not (hasKey $given "default")) }}
{{- $_ := set $upstreams "default" dict }}
{{- end }}
{{- if hasKey $upstreams "default" }}
{{- $default := $upstreams.default }}
{{- if and (not (hasKey ($given.default | default dict) "addresses")) (deepEqual ($default.urls | default $triton.urls) $triton.urls) }}
{{- $_ := set $default "addresses" $triton.addresses }}
{{- end }}
{{- if and (deepEqual $default.addresses $triton.addresses) $config.rest_listen (not (hasKey $default "urls")) }}
{{- $_ := set $default "urls" $triton.urls }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml (set $config "upstreams" $upstreams) }}
{{- end }}

{{/* The variables that point the gateway at a sidecar or at KServe's pods, and give each identity. */}}
{{- define "infercache.upstreams" -}}
{{- $upstreams := (include "infercache.settings" . | fromYaml).upstreams | default dict }}
{{- $extraEnv := include "infercache.upstreamEnv" . | fromJsonArray }}
{{- $given := list }}
{{- range .Values.extraEnv }}
{{- $given = append $given .name }}
{{- end }}
{{- /* What tells an upstream from others in the namespace: in words, and what only a digest can hold. */}}
{{- $servers := dict }}
{{- range $extraEnv }}
{{- if regexMatch "^INFERCACHE_+((HTTP_)?UPSTREAM|UPSTREAMS_+DEFAULT_+(ADDRESSES|URLS))$" .name }}
{{- $_ := set $servers "default" (dict "words" list "more" $extraEnv) }}
{{- end }}
{{- end }}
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
{{- $address = printf "%s:%d" (include "infercache.kserveService" $) (int .port) }}
{{- $url = printf "http://%s:%s" (include "infercache.kserveService" $) (include "infercache.kserveHttpPort" $) }}
{{- $_ := set $servers "default" (dict "words" (list "kserve" .inferenceService .component (int .port) | compact) "more" $extraEnv) }}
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
