apiVersion: v1
kind: Secret
metadata: {name: "{{ .Release.Name }}"}
stringData:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) (lookup "v1" "Secret" .Release.Namespace .Release.Name) | b64dec | quote }}
  {{- with .Values.extra }}
  extra: {{ quote . }}
  {{- end }}
{{- if eq .Release.Name "busy" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {generateName: busy-}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}", annotations: {helm.sh/resource-policy: keep}}
data:
  color: {{ .Values.color }}
  {{- with .Values.extra }}
  extra: {{ quote . }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  annotations:
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: web:1
          resources: {requests: {cpu: 0.5}}
          {{- with .Values.extra }}
          env: [{name: EXTRA, value: {{ quote . }}}]
        - {name: sidecar, image: "sidecar:1"}
          {{- end }}
{{- if .Values.migrate }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: "{{ .Release.Name }}-migrate", annotations: {helm.sh/hook: pre-upgrade}}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: "task:1"}]}}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {name: "{{ .Release.Name }}-db", annotations: {helm.sh/hook: pre-install}}
stringData: {password: "{{ randAlphaNum 20 }}"}
{{- with .Values.port }}
---
{apiVersion: v1, kind: Service, metadata: {name: "{{ $.Release.Name }}"}, spec: {ports: [{port: {{ . }}}]}}
{{- end }}
