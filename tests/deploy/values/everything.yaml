# Its texts are those that YAML would read as something else, were they not quoted.
image: {repository: "my-team:5000/infercache", tag: "1.10"}
imagePullSecrets: [{name: "123"}]
config:
  caches:
    disk: {path: /var/cache/infercache, size: 1GiB}
  limits: {connections: 20000000}
  models:
    - {match: "*", revision: "1.10", tolerance: {atol: 0.0000001}}
    - {match: "on", revision: "a: b # c\n---\n{{ .Values }} é"}
extraEnv: [{name: MY_NOTE, value: "no"}]
extraVolumes: [{name: disk, emptyDir: {}}]
extraVolumeMounts: [{name: disk, mountPath: /var/cache/infercache}]
podLabels: {team: "007"}
podAnnotations: {note: "a: b # c\n---\n{{ .Values }} é"}
nodeSelector: {spot: "false"}
tolerations: [{key: spot, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: ["1"]}]}]
redis: {enabled: true}
memcached: {enabled: true, nodes: 3}
monitoring: {enabled: true, labels: {release: "true"}}
kserve: {enabled: true, inferenceService: "1e3", model: "*", port: 8081}
