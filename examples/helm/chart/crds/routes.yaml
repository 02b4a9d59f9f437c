apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routes.gateway.example.com
spec:
  group: gateway.example.com
  names: {kind: Route, listKind: RouteList, plural: routes, singular: route}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Path, type: string, jsonPath: .spec.path}
        - {name: Upstream, type: string, jsonPath: .spec.upstream}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [gateway, path, upstream]
              properties:
                gateway: {type: string}
                path: {type: string}
                upstream: {type: string}
