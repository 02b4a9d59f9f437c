apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: memcached-system
resources:
  - crd/memcacheds.yaml
  - manager/namespace.yaml
  - rbac/service_account.yaml
  - rbac/role.yaml
  - rbac/leader_election.yaml
  - manager/deployment.yaml
images:
  - name: memcached-operator
    newName: memcached-operator # Where you have pushed it.
    newTag: latest
