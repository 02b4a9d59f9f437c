{{- define "cache.selector" -}}
app.kubernetes.io/name: cache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-cache
  labels: {{- include "cache.selector" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cache.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cache.selector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: memcached
          image: {{ .Values.image | quote }}
          args: [--memory-limit={{ int .Values.megabytes }}]
          ports:
            - {name: memcached, containerPort: 11211}
          readinessProbe:
            tcpSocket: {port: memcached}
          securityContext:
            runAsNonRoot: true
            runAsUser: 11211
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-cache
  labels: {{- include "cache.selector" . | nindent 4 }}
spec:
  selector: {{- include "cache.selector" . | nindent 4 }}
  ports:
    - {name: memcached, port: 11211, targetPort: memcached}
