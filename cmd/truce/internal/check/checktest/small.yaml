apiVersion: check.truce.example/v1
kind: Widget
metadata:
  name: w
spec:
  size: 1
