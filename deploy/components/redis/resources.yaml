# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: infercache-redis
  labels:
    app.kubernetes.io/name: infercache-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: infercache-redis
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - port: 6379
    from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: infercache
---
apiVersion: v1
kind: Service
metadata:
  name: infercache-redis
  labels:
    app.kubernetes.io/name: infercache-redis
spec:
  selector:
    app.kubernetes.io/name: infercache-redis
  ports:
  - name: redis
    port: 6379
    targetPort: redis
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache-redis
  labels:
    app.kubernetes.io/name: infercache-redis
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: infercache-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: infercache-redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsGroup: 999
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: redis
        image: redis:7.4-alpine
        command:
        - redis-server
        args:
        - --port
        - '6379'
        - --requirepass
        - $(REDIS_PASSWORD)
        - --maxmemory
        - 1gb
        - --maxmemory-policy
        - volatile-lfu
        - --save
        - ''
        env:
        - name: REDIS_PASSWORD
          valueFrom:
            secretKeyRef:
              name: infercache
              key: redis-password
        ports:
        - name: redis
          containerPort: 6379
        readinessProbe:
          tcpSocket:
            port: redis
          periodSeconds: 2
        resources:
          limits:
            memory: 1536Mi
          requests:
            cpu: 250m
            memory: 1536Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
