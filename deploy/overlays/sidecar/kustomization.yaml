# A gateway beside each Triton, in one pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - path: infercache-deployment.yaml
  - path: infercache-horizontalpodautoscaler.yaml
  - path: infercache-networkpolicy.yaml
