# Gateways in front of an existing InferenceService, which predictors.yaml names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, predictors.yaml]
patches:
  - path: gateway.yaml
