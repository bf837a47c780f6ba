apiVersion: v1
kind: ConfigMap
metadata:
  name: infercache-config
data:
  infercache.yaml: {{ include "infercache.settings" . | printf "%s\n" | toJson }}
