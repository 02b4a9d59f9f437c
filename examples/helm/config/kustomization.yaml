apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gateway-system
resources:
  - crd/gateways.yaml
  - manager/namespace.yaml
  - rbac/service_account.yaml
  - rbac/role.yaml
  - rbac/leader_election.yaml
  - manager/deployment.yaml
images:
  - name: gateway-operator
    newName: gateway-operator # Where you have pushed it.
    newTag: latest
