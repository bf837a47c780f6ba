# Gateways in front of an existing InferenceService. Put its name, and its model's, in place of `my-model`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, resources.yaml]
patches:
  - path: infercache-deployment.yaml
