# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: infercache
spec:
  ingress:
  - ports:
    - port: 8100
    - port: 8101
    from:
    - podSelector: {}
    - namespaceSelector:
        matchLabels:
          infercache/client: 'true'
  - ports:
    - port: 8102
    - port: 8002
    from:
    - podSelector: {}
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
    - namespaceSelector:
        matchLabels:
          infercache/monitor: 'true'
  - ports:
    - port: 8103
    from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: infercache
    - podSelector:
        matchLabels:
          infercache/admin: 'true'
