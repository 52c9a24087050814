{{- if and .Values.webhook.enabled (not .Values.webhook.certManager.enabled) }}
# The webhook writes the data, so an upgrade leaves the certificates alone. It is listed so that uninstall removes it.
apiVersion: v1
kind: Secret
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook-tls") | nindent 2 }}
type: Opaque
{{- end }}
