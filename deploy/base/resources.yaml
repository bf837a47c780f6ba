# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: infercache
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - port: 8100
    - port: 8101
    from:
    - podSelector: {}
    - namespaceSelector:
        matchLabels:
          infercache/client: 'true'
  - ports:
    - port: 8102
    from:
    - podSelector: {}
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
    - namespaceSelector:
        matchLabels:
          infercache/monitor: 'true'
  - ports:
    - port: 8103
    from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: infercache
    - podSelector:
        matchLabels:
          infercache/admin: 'true'
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: infercache
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
---
apiVersion: v1
kind: Secret
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
rules:
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - infercache
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: infercache
subjects:
- kind: ServiceAccount
  name: infercache
---
apiVersion: v1
kind: Service
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  selector:
    app.kubernetes.io/name: infercache
  ports:
  - name: grpc
    port: 8101
    targetPort: grpc
    appProtocol: kubernetes.io/h2c
  - name: rest
    port: 8100
    targetPort: rest
    appProtocol: http
  - name: http
    port: 8102
    targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: infercache-admin
  labels:
    app.kubernetes.io/name: infercache
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: infercache
  ports:
  - name: admin
    port: 8103
    targetPort: admin
    appProtocol: kubernetes.io/h2c
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: infercache
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: infercache
      annotations:
        kubectl.kubernetes.io/default-container: gateway
    spec:
      serviceAccountName: infercache
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: infercache
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      initContainers:
      - name: fill-secret
        image: infercache:0.3.0
        command:
        - python
        - /opt/infercache/fill_secret.py
        args:
        - infercache
        - admin-token
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
          limits:
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: api-access
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      containers:
      - name: gateway
        image: infercache:0.3.0
        args:
        - serve
        - --config
        - /etc/infercache/infercache.yaml
        env:
        - name: INFERCACHE_CONFIG
          value: /etc/infercache/infercache.yaml
        - name: INFERCACHE_LISTEN
          value: ''
        - name: INFERCACHE_HTTP_LISTEN
          value: ''
        - name: INFERCACHE_ADMIN_TOKEN
          valueFrom:
            secretKeyRef:
              name: infercache
              key: admin-token
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: INFERCACHE_UPSTREAMS_DEFAULT_IDENTITY
          value: $(POD_NAMESPACE)/triton:8001,http://triton:8000
        ports:
        - name: grpc
          containerPort: 8101
        - name: rest
          containerPort: 8100
        - name: http
          containerPort: 8102
        - name: admin
          containerPort: 8103
        startupProbe:
          httpGet:
            path: /livez
            port: http
          periodSeconds: 1
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /livez
            port: http
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          periodSeconds: 2
          timeoutSeconds: 2
        resources:
          limits:
            cpu: '4'
            memory: 2304Mi
          requests:
            cpu: '2'
            memory: 2304Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: config
          mountPath: /etc/infercache
          readOnly: true
      volumes:
      - name: config
        configMap:
          name: infercache-config
      - name: api-access
        projected:
          sources:
          - serviceAccountToken:
              path: token
              expirationSeconds: 600
          - configMap:
              name: kube-root-ca.crt
              items:
              - key: ca.crt
                path: ca.crt
          - downwardAPI:
              items:
              - path: namespace
                fieldRef:
                  fieldPath: metadata.namespace
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: infercache
  labels:
    app.kubernetes.io/name: infercache
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: infercache
  minReplicas: 2
  maxReplicas: 10
  metrics:
  - type: Resource
    resource:
      name: cpu
      target:
        type: Utilization
        averageUtilization: 60
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
      - type: Pods
        value: 1
        periodSeconds: 300
