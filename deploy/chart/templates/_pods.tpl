{{/* The gateway's `image`, and its pull policy if the values give one. */}}
{{- define "infercache.image" -}}
{{- $image := .Values.image }}
{{- $tag := $image.tag | default (empty $image.digest | ternary .Chart.AppVersion "") }}
{{- $name := list $image.repository $tag | compact | join ":" -}}
image: {{ list $name $image.digest | compact | join "@" | quote }}
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{/* Takes two maps, and gives the first as JSON with the second's keys in place. `null` removes one. */}}
{{- define "infercache.overridden" -}}
{{- $result := first . }}
{{- range $key, $value := last . }}
{{- $_ := set $result $key $value }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $result $key }}
{{- end }}
{{- end }}
{{- toJson $result }}
{{- end }}

{{/*
What every pod has. Takes the root, the id of the image's user, whether the pod writes volumes, and
whether all of its containers get a token for the API server.
*/}}
{{- define "infercache.pod" -}}
{{- $context := dict "runAsNonRoot" true "runAsUser" .user "runAsGroup" .user "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- if .writesVolumes }}
{{- $context = merge $context (dict "fsGroup" .user "fsGroupChangePolicy" "OnRootMismatch") }}
{{- end -}}
automountServiceAccountToken: {{ .hasToken | default false }}
enableServiceLinks: false
securityContext: {{ include "infercache.overridden" (list $context .root.Values.podSecurityContext) }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .root.Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* The `securityContext` of every container but Triton's. Takes the root. */}}
{{- define "infercache.confined" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
securityContext: {{ include "infercache.overridden" (list $context .Values.securityContext) }}
{{- end }}

{{/* Takes the name of a workload, and constraints to use in place of a spread over the nodes. */}}
{{- define "infercache.spread" -}}
{{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
{{- $ownPods := dict "matchLabels" (include "infercache.selector" .name | fromJson) -}}
topologySpreadConstraints:
  {{- range .constraints | default (list $overNodes) }}
  - {{ include "infercache.overridden" (list (dict "labelSelector" $ownPods) .) }}
  {{- end }}
{{- end }}
