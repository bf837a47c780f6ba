{{- $name := include "infercache.fullname" . }}
{{- $account := include "infercache.account" . }}
{{- if include "infercache.createsAccount" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "infercache.metadata" (list . $account $name) }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if not .Values.existingSecret }}
{{- if eq $account "default" }}
{{- fail "every pod with the `default` service account could read the admin token; set serviceAccount.name or existingSecret" }}
{{- end }}
---
# Empty here. The first pod's init container fills it, and a later apply leaves the values alone.
apiVersion: v1
kind: Secret
{{ include "infercache.metadata" (list . $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "infercache.metadata" (list . $name $name) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote $name }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "infercache.metadata" (list . $name $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}}
{{- end }}
