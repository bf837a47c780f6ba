existingSecret: my-secret
autoscaling: {enabled: false}
replicas: 1
networkPolicy: {enabled: false}
config:
  workers: 1
  rest_listen: null
  listen: 0.0.0.0:7101
  http_listen: 0.0.0.0:7102
  admin_listen: 0.0.0.0:7103
