apiVersion: v2
name: infercache
description: A caching gateway for model servers
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
