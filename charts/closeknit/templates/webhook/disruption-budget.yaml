{{- if .Values.webhook.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: closeknit-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "closeknit.labels" (list . "webhook") | nindent 4 }}
spec:
  # Neither a single replica nor a broken one may block a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "webhook") | nindent 6 }}
{{- end }}
