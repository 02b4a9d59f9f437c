- name: Run the cache
  ansible.builtin.import_tasks: present.yml
  when: state == "present"

# An owner reference cannot cross namespaces, so the finalizer removes this.
- name: Keep the cache's entry in the directory
  kubernetes.core.k8s:
    state: "{{ state }}"
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ ansible_operator_meta.namespace }}.{{ memcached_name }}"
        namespace: kube-public
      data:
        address: "{{ memcached_name }}.{{ ansible_operator_meta.namespace }}.svc:11211"
