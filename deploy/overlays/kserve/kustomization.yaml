# Gateways in front of an existing InferenceService, which resources.yaml names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, resources.yaml]
patches:
  - path: infercache-deployment.yaml
