{{- define "closeknit.monitoringMetadata" -}}
name: closeknit
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "closeknit.labels" (list . "monitoring") | fromYaml) (.Values.monitoring.labels | default dict) | toYaml | nindent 2 }}
{{- end }}
