{{- $second := and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
{{- range $component, $runs := dict "webhook" .Values.webhook.enabled "scheduler" $second }}
{{- /* On the only node, a budget would hold the last replica for a replacement that has nowhere to run. */}}
{{- if and $runs (ne (include "closeknit.serverNodes" $) "1") }}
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
