- name: Fail where a rescue of the including role applies
  ansible.builtin.fail: {msg: rescued}
