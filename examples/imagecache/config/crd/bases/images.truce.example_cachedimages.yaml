---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: cachedimages.images.truce.example
spec:
  group: images.truce.example
  names:
    kind: CachedImage
    listKind: CachedImageList
    plural: cachedimages
    singular: cachedimage
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.sourceImage
      name: Source
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.usedBy.count
      name: Pods
      type: integer
    - jsonPath: .spec.expiresAt
      name: Expires
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: CachedImage is the copy of one image, shared by all pods that
          use it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: CachedImageSpec has three writers, with a field each.
            properties:
              expiresAt:
                description: |-
                  ExpiresAt is when the image is deleted. The CachedImage controller sets it
                  when the last pod goes, and clears it when one comes.
                format: date-time
                type: string
              retain:
                description: Retain keeps an unused image. It is the user's to set.
                type: boolean
              sourceImage:
                description: SourceImage is the reference to copy. The Pod controller
                  sets it.
                maxLength: 1024
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: sourceImage cannot change
                  rule: self == oldSelf
            required:
            - sourceImage
            type: object
          status:
            description: CachedImageStatus describes the copy, its source and its
              users.
            properties:
              availableUpstream:
                type: boolean
              cachedImage:
                description: CachedImage is the reference of the copy.
                type: string
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: Digest is that of the copy.
                type: string
              failures:
                description: Failures counts the attempts that have failed in a row.
                format: int32
                type: integer
              isCached:
                type: boolean
              lastSeenUpstream:
                format: date-time
                type: string
              lastSuccessfulPull:
                format: date-time
                type: string
              lastSync:
                format: date-time
                type: string
              nextSync:
                description: NextSync is when the registries are next asked.
                format: date-time
                type: string
              phase:
                description: Phase says in a word what is happening to an object.
                type: string
              upToDate:
                type: boolean
              upstreamDigest:
                description: UpstreamDigest is that of the source, when it was last
                  seen.
                type: string
              usedBy:
                description: UsedBy is the pods that name an image and are not being
                  deleted.
                properties:
                  count:
                    type: integer
                  pods:
                    description: Pods is sorted, and cut off after 2000.
                    items:
                      description: PodReference names a pod.
                      properties:
                        namespacedName:
                          description: NamespacedName is "namespace/name".
                          type: string
                      required:
                      - namespacedName
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name is part of the copy's reference, so at most 128 characters
          rule: size(self.metadata.name) <= 128
    served: true
    storage: true
    subresources:
      status: {}
