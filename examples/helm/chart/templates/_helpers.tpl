{{- define "gateway.selector" -}}
app.kubernetes.io/name: gateway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gateway.labels" -}}
{{ include "gateway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "gateway.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{- define "gateway.securityContext" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gateway.locations" -}}
location = /healthz { return 200; }
{{- range .Values.routes }}
location {{ .path }} { proxy_pass http://{{ .upstream }}/; }
{{- end }}
{{- if .Values.cache.enabled }}
location /cached/ {
  set $memcached_key $uri;
  memcached_pass {{ .Release.Name }}-cache:11211;
}
{{- end }}
{{- end }}
