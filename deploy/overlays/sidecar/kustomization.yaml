# A gateway beside each Triton, in one pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - path: triton.yaml
  # The gateway's CPU says nothing of how many GPUs are needed.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata: {name: infercache}
  - target: {kind: NetworkPolicy, name: infercache}
    patch: |
      - {op: add, path: /spec/ingress/1/ports/-, value: {port: 8002}}   # Triton's metrics
images:
  - name: tritonserver
    newName: tritonserver
    newTag: 24.10-py3
