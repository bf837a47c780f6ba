apiVersion: v1
kind: ServiceAccount
metadata:
  name: infercache
{{- if not .Values.existingSecret }}
---
# Empty here. The first pod's init container fills it, and a later apply leaves the values alone.
apiVersion: v1
kind: Secret
metadata:
  name: infercache
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: infercache
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [infercache]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: infercache
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: infercache}
subjects:
  - {kind: ServiceAccount, name: infercache}
{{- end }}
