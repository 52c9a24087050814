{{- if .Values.scheduler.enabled }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-backup
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
description: Owns closeknit's placeholder pods and guard pods, so that they go with the chart. Each has the class of the pods that it is for.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-guard
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
description: Guard pods, which keep other pods off capacity for the moment in which closeknit hands it over.
value: 999999999
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: closeknit-stand-in
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
description: Stand-ins, which show a node autoscaler the pods that a job has yet to make. They never run.
value: -1 # behind real pods in kube-scheduler's queue, and above the -10 below which Cluster Autoscaler adds no node
preemptionPolicy: Never
{{- end }}
