{{- $second := and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
{{- range $component, $runs := dict "webhook" .Values.webhook.enabled "scheduler" $second }}
{{- if $runs }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "closeknit.metadata" (list $ $component (print "closeknit-" $component)) | nindent 2 }}
spec:
  # Neither a single replica nor a broken one may block a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "closeknit.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
