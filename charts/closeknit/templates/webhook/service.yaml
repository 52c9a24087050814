{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook") | nindent 2 }}
spec:
  selector: {{- include "closeknit.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 10250, targetPort: 10250}
{{- end }}
