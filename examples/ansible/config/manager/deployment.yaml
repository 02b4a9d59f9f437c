apiVersion: apps/v1
kind: Deployment
metadata:
  name: memcached-operator
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: memcached-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: memcached-operator}
    spec:
      serviceAccountName: memcached-operator
      # Longer than --graceful-shutdown-timeout.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: memcached-operator
          args:
            - --leader-elect
            - --leader-election-id=memcached-operator
            - --max-concurrent-reconciles=4
          ports:
            - {name: metrics, containerPort: 8443}
            - {name: probes, containerPort: 6789}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
