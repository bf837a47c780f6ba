apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache
  labels: {app.kubernetes.io/name: infercache}
spec:
  # No `replicas`: the autoscaler owns it, and each apply would set it back.
  selector:
    matchLabels: {app.kubernetes.io/name: infercache}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: infercache}
      annotations: {kubectl.kubernetes.io/default-container: gateway}
    spec:
      serviceAccountName: infercache
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: infercache}
      initContainers:
        - name: fill-secret
          image: infercache
          command: [python, /opt/infercache/fill_secret.py]
          args: [infercache, admin-token]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - name: api-access
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      containers:
        - name: gateway
          image: infercache
          args: [serve, --config, /etc/infercache/infercache.yaml]
          env:
            # For `infercache check` under `kubectl exec`.
            - {name: INFERCACHE_CONFIG, value: /etc/infercache/infercache.yaml}
            # Unset, or the image's values would win over the file's.
            - {name: INFERCACHE_LISTEN, value: ""}
            - {name: INFERCACHE_HTTP_LISTEN, value: ""}
            - name: INFERCACHE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: infercache, key: admin-token}
          ports:
            - {name: grpc, containerPort: 8101}
            - {name: rest, containerPort: 8100}
            - {name: http, containerPort: 8102}
            - {name: admin, containerPort: 8103}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            # The CPU limit sets the number of workers. The autoscaler acts well before it throttles.
            requests: {cpu: "2", memory: 1792Mi}
            limits: {cpu: "4", memory: 1792Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/infercache, readOnly: true}
      volumes:
        - name: config
          configMap: {name: infercache-config}
        # Only the init container mounts this: the gateway holds no credential for the API server.
        - name: api-access
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
