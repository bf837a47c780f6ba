# The values that most charts take, with every workload that they could apply to.
commonLabels: {team: "007"}
image:
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
priorityClassName: serving
podSecurityContext: {runAsUser: 1234, runAsGroup: null, fsGroup: 2000}
securityContext: {readOnlyRootFilesystem: false}
topologySpreadConstraints:
  - {maxSkew: 2, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
serviceAccount: {create: true, name: my-account, automount: false, annotations: {role: "1"}}
service:
  type: LoadBalancer
  port: 80
  grpcPort: 8001
  labels: {edge: "true"}
  annotations: {internal: "true"}
  loadBalancerSourceRanges: [10.0.0.0/8]
ingress:
  enabled: true
  className: nginx
  annotations: {body-size: "0"}
  hosts: [{host: models.example, paths: [{path: /v2, pathType: ImplementationSpecific}]}]
  tls: [{secretName: my-certificate, hosts: [models.example]}]
redis: {enabled: true}
memcached: {enabled: true}
monitoring: {enabled: true}
kserve: {enabled: true}
