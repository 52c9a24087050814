{{- if .Values.scheduler.enabled }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-backup
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
description: Placeholders that hold closeknit's backup room. They preempt nobody, and only system pods preempt them.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-guard
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
description: Guards, which keep other pods off capacity for the moment in which closeknit hands it over.
value: 999999999
preemptionPolicy: Never
{{- end }}
