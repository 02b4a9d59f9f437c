apiVersion: cache.example.com/v1
kind: Memcached
metadata:
  name: sessions
spec:
  size: 2
  memoryMegabytes: 128
