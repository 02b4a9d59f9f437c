apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gateway-operator
rules:
  # The resources: their finalizer, their status, and owner references to them.
  - apiGroups: [gateway.example.com]
    resources: [gateways]
    verbs: [get, list, watch, update]
  - apiGroups: [gateway.example.com]
    resources: [gateways/status, gateways/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]

  # Releases, and the chart's own Secrets.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]

  # The chart's crds folder. RBAC cannot limit create to a name.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [routes.gateway.example.com]
    verbs: [get]

  # What the chart renders. Add update to use upgrade-force or rollback-force.
  # The chart's roles grant only rights held here, so neither escalate nor bind is needed.
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gateway.example.com]
    resources: [routes]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gateway-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gateway-operator}
subjects:
  - {kind: ServiceAccount, name: gateway-operator}
