{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-scheduler") | nindent 2 }}
data:
  config.yaml: |
    {{- include "closeknit.schedulerConfig" . | nindent 4 }}
{{- end }}
