{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook") | nindent 2 }}
spec:
  selector: {{- include "closeknit.selector" (list . "webhook") | nindent 4 }}
  ports:
    # By name, so that old and new pods are both reached while webhook.port changes.
    - {name: https, port: 10250, targetPort: https}
{{- end }}
