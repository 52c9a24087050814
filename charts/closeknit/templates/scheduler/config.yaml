{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: closeknit-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
data:
  config.yaml: |
    {{- include "closeknit.schedulerConfig" . | nindent 4 }}
{{- end }}
