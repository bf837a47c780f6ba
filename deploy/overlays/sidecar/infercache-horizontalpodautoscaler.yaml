# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: infercache
$patch: delete
