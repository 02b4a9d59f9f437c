- hosts: localhost
  gather_facts: false
  tasks:
    - name: Migrate the postgres database
      ansible.builtin.shell: printf 'disk is %s' {{ item }} >&2; exit 3
      loop: [full]
      ignore_errors: true

    - name: Log in
      ansible.builtin.shell: printf '%s%s' hush hush >&2; exit 3
      no_log: true
      ignore_errors: true

    - kubernetes.core.k8s:
        definition: {apiVersion: v1, kind: Secret, metadata: {name: db, namespace: "{{ ansible_operator_meta.namespace }}"}, stringData: {password: postgres}}

    - name: Ask the postgres pod about {{ 'post' ~ 'gres' }}
      ansible.builtin.assert:
        that: "'{{ colour }}' == 'red'"
      when: "'{{ ansible_operator_meta.name }}' == 'a'"
