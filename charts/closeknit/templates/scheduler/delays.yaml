{{- if and .Values.scheduler.enabled .Values.delays }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-delays") | nindent 2 }}
data:
  delays.csv: {{ quote .Values.delays }}
{{- end }}
