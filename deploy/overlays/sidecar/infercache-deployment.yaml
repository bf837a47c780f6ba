# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      terminationGracePeriodSeconds: 90
      initContainers:
      - name: triton
        image: nvcr.io/nvidia/tritonserver:25.10-py3
        restartPolicy: Always
        args:
        - tritonserver
        - --model-repository=/models
        - --grpc-address=127.0.0.1
        env:
        - name: HOME
          value: /tmp
        ports:
        - name: triton-metrics
          containerPort: 8002
        startupProbe:
          httpGet:
            path: /v2/health/ready
            port: 8000
          periodSeconds: 5
          failureThreshold: 120
        readinessProbe:
          httpGet:
            path: /v2/health/live
            port: 8000
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          limits:
            nvidia.com/gpu: 1
          requests:
            cpu: '2'
            memory: 8Gi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: models
          mountPath: /models
          readOnly: true
        - name: shared-memory
          mountPath: /dev/shm
      containers:
      - name: gateway
        env:
        - name: INFERCACHE_UPSTREAM
          value: 127.0.0.1:8001
        - name: INFERCACHE_HTTP_UPSTREAM
          value: http://127.0.0.1:8000
        - name: POD_NAMESPACE
        - name: INFERCACHE_UPSTREAMS_DEFAULT_IDENTITY
          value: $(POD_NAMESPACE)/sidecar,triton-models,nvcr.io/nvidia/tritonserver:25.10-py3
      volumes:
      - name: models
        persistentVolumeClaim:
          claimName: triton-models
          readOnly: true
      - name: shared-memory
        emptyDir:
          medium: Memory
          sizeLimit: 1Gi
