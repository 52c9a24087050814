{{- if not .Values.priorityClassName }}
{{- if or .Values.webhook.enabled .Values.scheduler.enabled }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-server
  labels: {{- include "closeknit.labels" (list . (ternary "scheduler" "webhook" .Values.scheduler.enabled)) | nindent 4 }}
description: closeknit's webhook and scheduler. They preempt nobody, and only system pods preempt them.
# Above a guard, which only a running extender can remove. Not above a placeholder, so that backup room is kept.
value: 1000000000
# A replica must avoid its sibling's node, so an install or a rollout would otherwise evict from any other that is full.
preemptionPolicy: Never
{{- end }}
{{- if .Values.agent.enabled }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-agent
  labels: {{- include "closeknit.labels" (list . "agent") | nindent 4 }}
description: closeknit's agents. They preempt nobody, and only system pods preempt them.
value: 1000000000
# An agent has no choice of node, so it would otherwise evict a pod from each one that is full.
preemptionPolicy: Never
{{- end }}
{{- end }}
