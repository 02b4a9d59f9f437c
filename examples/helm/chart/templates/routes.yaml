{{- range .Values.routes }}
---
apiVersion: gateway.example.com/v1alpha1
kind: Route
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
  labels: {{- include "gateway.labels" $ | nindent 4 }}
spec:
  gateway: {{ $.Release.Name | quote }}
  path: {{ .path | quote }}
  upstream: {{ .upstream | quote }}
{{- end }}
