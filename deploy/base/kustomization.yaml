apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [resources.yaml]
# The ConfigMap's name holds a hash of the file, so a change rolls the pods.
configMapGenerator:
  - name: infercache-config
    files: [infercache.yaml]
