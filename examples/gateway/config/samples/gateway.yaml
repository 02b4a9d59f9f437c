apiVersion: gateway.truce.example/v1alpha1
kind: Contour
metadata:
  name: public
  namespace: default
spec:
  envoy:
    workloadType: Deployment
    replicas: 3
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: public
spec:
  controllerName: gateway.truce.example/contour
  parametersRef:
    group: gateway.truce.example
    kind: Contour
    namespace: default
    name: public
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: shop
  namespace: default
spec:
  gatewayClassName: public
  listeners:
    - name: web
      protocol: HTTP
      port: 80
