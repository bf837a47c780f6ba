apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: infercache
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: infercache}
  minReplicas: 2
  maxReplicas: 10
  # Not memory: a healthy cache is full.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    # A pod that goes takes its cache with it.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: infercache
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: infercache}
