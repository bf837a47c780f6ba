# Generated from deploy/chart by `make manifests`, which overwrites edits.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: infercache-kserve
  labels:
    app.kubernetes.io/name: infercache-kserve
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: infercache-kserve
  labels:
    app.kubernetes.io/name: infercache-kserve
data:
  follow_kserve.py: |
    """Keeps a Service on the stable pods of a KServe InferenceService, as the chart deploys it.

    No fixed selector can do this. KServe gives a canary's pods the same `component` label as the stable
    ones, and the label that tells them apart changes whenever a canary is promoted.
    """

    import signal
    import sys
    import time
    from pathlib import Path

    from fill_secret import ACCOUNT, object_api

    POLL_SECONDS = 2


    def stable_pods(inference_service: dict, component: str = "") -> dict[str, str]:
        """Returns the labels of the pods that take the InferenceService's calls, less any canary's."""
        name, spec = inference_service["metadata"]["name"], inference_service["spec"]
        component = component or ("transformer" if "transformer" in spec else "predictor")
        labels = {"serving.kserve.io/inferenceservice": name, "component": component}
        status = inference_service.get("status", {}).get("components", {}).get(component, {})
        # Only Knative has revisions. This one is the last that was given all of the traffic.
        if revision := status.get("latestRolledoutRevision"):
            return labels | {"serving.knative.dev/revision": revision}
        # Without Knative, each Deployment has an `app` label. A promoted canary's name is in it.
        parts = (name, spec.get(component, {}).get("name"), component)
        return labels | {"app": "isvc." + "-".join(filter(None, parts))}


    def follow(service: str, name: str, component: str = "", account: Path = ACCOUNT) -> dict[str, str]:
        """Points the Service at the pods that are stable now, and returns its selector."""
        # Both are made anew, because the kubelet replaces the pod's token before it expires.
        source = object_api("apis/serving.kserve.io/v1beta1", "inferenceservices", name, account)
        target = object_api("api/v1", "services", service, account)
        wanted = stable_pods(source("GET", None), component)
        current = target("GET", None)["spec"].get("selector", {})
        if current != wanted:
            # A merge patch removes the labels that it sets to null.
            target("PATCH", {"spec": {"selector": dict.fromkeys(current) | wanted}})
        return wanted


    def main(service: str, name: str, component: str = "") -> None:
        # A container's first process ignores SIGTERM unless it has a handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        said = None
        while True:
            try:
                news = f"Service {service} selects {follow(service, name, component)}"
            except OSError as error:
                news = f"cannot follow the InferenceService {name}, so {service} is unchanged: {error}"
            if news != said:
                print(said := news, flush=True)
            time.sleep(POLL_SECONDS)


    if __name__ == "__main__":
        main(*sys.argv[1:])
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: infercache-kserve
  labels:
    app.kubernetes.io/name: infercache-kserve
rules:
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  resourceNames:
  - my-model
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - services
  resourceNames:
  - infercache-predictors
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: infercache-kserve
  labels:
    app.kubernetes.io/name: infercache-kserve
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: infercache-kserve
subjects:
- kind: ServiceAccount
  name: infercache-kserve
---
apiVersion: v1
kind: Service
metadata:
  name: infercache-predictors
  labels:
    app.kubernetes.io/name: infercache-kserve
spec:
  clusterIP: None
  ipFamilyPolicy: SingleStack
  ports:
  - name: grpc
    port: 9000
    appProtocol: kubernetes.io/h2c
  - name: rest
    port: 8080
    appProtocol: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infercache-kserve
  labels:
    app.kubernetes.io/name: infercache-kserve
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: infercache-kserve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: infercache-kserve
      annotations:
        checksum/program: c595b43ecb611713a32e486bc83d7c8ea17a7d7c9c187073426590e6cbe5a3ce
    spec:
      serviceAccountName: infercache-kserve
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: follow-kserve
        image: infercache:0.3.0
        command:
        - python
        - /etc/infercache/follow_kserve.py
        args:
        - infercache-predictors
        - my-model
        env:
        - name: PYTHONPATH
          value: /opt/infercache
        resources:
          requests:
            cpu: 10m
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
        - name: program
          mountPath: /etc/infercache
          readOnly: true
      volumes:
      - name: program
        configMap:
          name: infercache-kserve
