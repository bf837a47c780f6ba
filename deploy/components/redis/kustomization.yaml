# One Redis behind the gateways' memory, so that they share answers, purges and pins.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [resources.yaml]
patches:
  - path: infercache-deployment.yaml
