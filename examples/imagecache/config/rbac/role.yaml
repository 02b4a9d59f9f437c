---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: image-cache
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  - serviceaccounts
  verbs:
  - get
- apiGroups:
  - ""
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - update
- apiGroups:
  - images.truce.example
  resources:
  - cachedimages
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - update
  - watch
- apiGroups:
  - images.truce.example
  resources:
  - cachedimages/status
  verbs:
  - patch
  - update
- apiGroups:
  - images.truce.example
  resources:
  - repositories
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - images.truce.example
  resources:
  - repositories/finalizers
  - repositories/status
  verbs:
  - update
