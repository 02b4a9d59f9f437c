apiVersion: v1
kind: Pod
metadata:
  name: first
spec:
  containers:
    - name: app
      image: 127.0.0.1:5000/demo/app:v1
---
apiVersion: v1
kind: Pod
metadata:
  name: second
spec:
  containers:
    - name: app
      image: 127.0.0.1:5000/demo/app:v1
    - name: typo
      image: 127.0.0.1:5000/demo/ap:v1
