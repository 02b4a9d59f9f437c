replicas: 1

image:
  repository: nginxinc/nginx-unprivileged
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent

# Each has a name, a path and an upstream (host:port).
routes: []

service:
  type: ClusterIP
  annotations: {}

admin:
  password: "" # Generated at install, and then kept.

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  targetCPU: 75

# A hook Job that has nginx test a configuration before it is rolled out.
check:
  enabled: false

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}

podAnnotations: {}
nodeSelector: {}
tolerations: []

cache:
  enabled: true
