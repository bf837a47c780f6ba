{{- $name := include "infercache.fullname" . -}}
apiVersion: v1
kind: ConfigMap
{{ include "infercache.metadata" (list . (printf "%s-config" $name) $name) }}
data:
  infercache.yaml: {{ include "infercache.settings" . | printf "%s\n" | toJson }}
