{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: closeknit-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "closeknit.labels" (list . "webhook") | nindent 4 }}
spec:
  selector: {{- include "closeknit.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 10250, targetPort: 10250}
{{- end }}
