{{- $host := printf "%s-proxy.%s.svc" .Release.Name .Release.Namespace }}
{{- $ca := genCA (printf "%s-ca" .Release.Name) 3650 }}
{{- $certificate := genSignedCert $host nil (list $host) 825 $ca }}
# As a pre-install hook, it is made once and no upgrade replaces it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-tls
  labels: {{- include "gateway.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install
type: kubernetes.io/tls
data:
  ca.crt: {{ $ca.Cert | b64enc }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
