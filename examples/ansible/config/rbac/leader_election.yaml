apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: memcached-operator-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [memcached-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: memcached-operator-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: memcached-operator-leader-election}
subjects:
  - {kind: ServiceAccount, name: memcached-operator}
