- hosts: localhost
  gather_facts: false
  tasks:
    - block:
        - ansible.builtin.fail: {msg: rescued}
      rescue:
        - ansible.builtin.debug: {msg: "greeting {{ greeting | default('') }}, {{ extra }}"}

    - name: Check each
      ansible.builtin.fail: {msg: "{{ item }} is sold out"}
      loop: [tea, milk]
      when: ansible_operator_meta.name == "loop"

    - name: Log in
      ansible.builtin.fail: {msg: "{{ 'hush' ~ 'hush' }}"}
      no_log: true
      when: ansible_operator_meta.name == "quiet"

    - operator_sdk.util.requeue_after: {time: 1s}
      when: ansible_operator_meta.name == "again"
