- block:
    - ansible.builtin.fail: {msg: rescued}
  rescue:
    - ansible.builtin.debug: {msg: "cleaned up {{ ansible_operator_meta.name }}, {{ farewell }}"}
