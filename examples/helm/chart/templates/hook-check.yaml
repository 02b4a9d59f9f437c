{{- if .Values.check.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-check
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 120
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: check
          image: {{ include "gateway.image" . }}
          command: [sh, -c, 'printf "%s" "$CONFIG" > /etc/nginx/conf.d/default.conf && nginx -t']
          env:
            - name: CONFIG
              value: |
                server {
                  listen 8080;
                  {{- include "gateway.locations" . | nindent 18 }}
                }
          securityContext: {{- include "gateway.securityContext" . | nindent 12 }}
{{- end }}
