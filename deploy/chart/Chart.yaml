apiVersion: v2
name: infercache
description: A caching gateway for KServe v2 model servers
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
