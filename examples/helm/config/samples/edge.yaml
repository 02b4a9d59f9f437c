apiVersion: gateway.example.com/v1alpha1
kind: Gateway
metadata:
  name: edge
spec:
  replicas: 2
  routes:
    - name: shop
      path: /shop/
      upstream: shop:8080
    - name: docs
      path: /docs/
      upstream: docs:8080
