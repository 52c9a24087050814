{{- if and .Values.scheduler.enabled .Values.delays }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: closeknit-delays
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
data:
  delays.csv: {{ quote .Values.delays }}
{{- end }}
