- group: cache.example.com
  version: v1
  kind: Memcached
  role: memcached
  runTimeout: 5m
  finalizer:
    name: cache.example.com/directory
    vars: {state: absent}
