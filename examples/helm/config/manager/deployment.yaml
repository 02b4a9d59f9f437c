apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway-operator
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gateway-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gateway-operator}
    spec:
      serviceAccountName: gateway-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: gateway-operator
          args:
            - --leader-elect
            - --leader-election-id=gateway-operator
            - --max-concurrent-reconciles=4
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
