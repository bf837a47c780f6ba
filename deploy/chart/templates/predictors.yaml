{{- if .Values.kserve.enabled }}
# The predictor's own pods. Through KServe's Service or ingress the gateway could not tell the
# replicas apart, so it would miss reloads and rollouts.
apiVersion: v1
kind: Service
metadata:
  name: infercache-predictors
spec:
  clusterIP: None
  selector:
    serving.kserve.io/inferenceservice: {{ quote .Values.kserve.inferenceService }}
    component: predictor
  ports:
    - {name: grpc, port: {{ int .Values.kserve.port }}, appProtocol: kubernetes.io/h2c}
    - {name: rest, port: {{ int .Values.kserve.httpPort }}, appProtocol: http}
{{- end }}
