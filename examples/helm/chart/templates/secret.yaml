{{- $name := printf "%s-admin" .Release.Name }}
{{- $stored := dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace $name) | b64dec }}
{{- $password := .Values.admin.password | default $stored | default (randAlphaNum 24) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
stringData:
  password: {{ $password | quote }}
  htpasswd: {{ printf "admin:{PLAIN}%s" $password | quote }}
