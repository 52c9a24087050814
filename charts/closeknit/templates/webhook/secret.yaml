{{- if .Values.webhook.enabled }}
# The webhook writes the data, so an upgrade leaves the certificates alone. It is listed so that uninstall removes it.
apiVersion: v1
kind: Secret
metadata:
  name: closeknit-webhook-tls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "closeknit.labels" (list . "webhook") | nindent 4 }}
type: Opaque
{{- end }}
