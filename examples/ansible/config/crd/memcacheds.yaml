apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memcacheds.cache.example.com
spec:
  group: cache.example.com
  names: {kind: Memcached, plural: memcacheds}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            # Each field becomes a variable that outranks the role's, so the schema admits only these.
            spec:
              type: object
              default: {}
              properties:
                size: {type: integer, minimum: 0, default: 1}
                memoryMegabytes: {type: integer, minimum: 1, default: 64}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
