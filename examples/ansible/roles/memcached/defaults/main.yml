state: present
image: docker.io/library/memcached:1.6-alpine
memcached_name: "{{ ansible_operator_meta.name }}-memcached"
memcached_labels:
  app.kubernetes.io/name: memcached
  app.kubernetes.io/instance: "{{ ansible_operator_meta.name }}"
