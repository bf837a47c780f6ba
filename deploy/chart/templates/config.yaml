apiVersion: v1
kind: ConfigMap
metadata:
  name: infercache-config
data:
  infercache.yaml: {{ toYaml .Values.config | printf "%s\n" | toJson }}
