{{- define "infercache.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "infercache.secret" -}}
{{ .Values.existingSecret | default "infercache" | quote }}
{{- end }}

{{/* The port of an address. */}}
{{- define "infercache.port" -}}
{{ splitList ":" . | last }}
{{- end }}

{{/* Empty for false. A gateway's CPU says nothing of how many GPUs a sidecar needs. */}}
{{- define "infercache.autoscaled" -}}
{{ if and .Values.autoscaling.enabled (not .Values.sidecar.enabled) }}true{{ end }}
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
{{- range $i := until (int .Values.memcached.nodes) }}
{{- if $i }},{{ end }}infercache-memcached-{{ $i }}.infercache-memcached:11211
{{- end }}
{{- end }}

{{/* What every pod has. Takes the root, the id of the image's user, and whether it writes volumes. */}}
{{- define "infercache.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ .user }}
  runAsGroup: {{ .user }}
  {{- if .writesVolumes }}
  fsGroup: {{ .user }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the name of the pods. */}}
{{- define "infercache.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {app.kubernetes.io/name: {{ . }}}
{{- end }}

{{- define "infercache.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Admits only the gateways to a store. Takes its name and port. */}}
{{- define "infercache.storePolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .name }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ .name }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .port }}}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: infercache}
{{- end }}
