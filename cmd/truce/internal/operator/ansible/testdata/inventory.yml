- hosts: tills
  gather_facts: false
  tasks:
    - name: Count
      ansible.builtin.fail: {msg: "{{ inventory_hostname }} has {{ coins }} coins"}
