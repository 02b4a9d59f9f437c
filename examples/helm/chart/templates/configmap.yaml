apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "gateway.labels" . | nindent 4 }}
data:
  default.conf: |
    server {
      listen 8080;
      listen 8443 ssl;
      ssl_certificate /etc/gateway/tls/tls.crt;
      ssl_certificate_key /etc/gateway/tls/tls.key;
      location = /status {
        auth_basic admin;
        auth_basic_user_file /etc/gateway/admin/htpasswd;
        stub_status;
      }
      {{- include "gateway.locations" . | nindent 6 }}
    }
