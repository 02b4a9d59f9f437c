- name: Check the memory limit
  ansible.builtin.assert:
    that: memory_megabytes <= 4096
    fail_msg: memoryMegabytes is above 4096
    quiet: true

- name: Keep the Deployment and the Service
  kubernetes.core.k8s:
    namespace: "{{ ansible_operator_meta.namespace }}"
    definition: "{{ lookup('ansible.builtin.template', 'memcached.yml.j2') }}"
