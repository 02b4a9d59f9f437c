apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.apply.truce.example
spec:
  group: apply.truce.example
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                color: {type: string}
                size: {type: integer, default: 7}
                notes: {type: object, additionalProperties: {type: string}}
                switch:
                  type: object
                  required: [enabled]
                  properties:
                    enabled: {type: boolean}
                    action: {type: string}
                dial:
                  type: object
                  properties:
                    enabled: {type: boolean}
                    action: {type: string, enum: [turn]}
                slots:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [index]
                  items:
                    type: object
                    required: [index, weight]
                    properties:
                      index: {type: integer}
                      weight: {type: integer}
                      tenant: {type: string}
            status:
              type: object
              properties:
                phase: {type: string}
                count: {type: integer}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plains.apply.truce.example
spec:
  group: apply.truce.example
  scope: Namespaced
  names: {plural: plains, kind: Plain}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
