apiVersion: v1
kind: Namespace
metadata:
  name: memcached-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
