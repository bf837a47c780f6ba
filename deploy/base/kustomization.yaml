apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - services.yaml
  - secret.yaml
  - scaling.yaml
  - network-policy.yaml
# The ConfigMap's name holds a hash of the file, so a change rolls the pods.
configMapGenerator:
  - name: infercache-config
    files: [infercache.yaml]
images:
  - name: infercache
    newName: infercache
    newTag: 0.1.0
