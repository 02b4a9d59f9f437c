apiVersion: v2
name: gateway
description: A reverse proxy with routes, TLS and a cache
version: 1.0.0
appVersion: "1.27"
kubeVersion: ">=1.25.0-0"
dependencies:
  - name: cache
    version: 1.0.0
    condition: cache.enabled
