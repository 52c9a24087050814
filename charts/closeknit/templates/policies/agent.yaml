{{- define "closeknit.ownNodeOnly" -}}
# The API server puts the node's name in the token of each pod that runs there.
- expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  message: an agent may write only for the node that it runs on
  reason: Forbidden
{{- end }}

{{- if and .Values.admissionPolicies.enabled .Values.agent.enabled }}
{{- $for := dict "root" . "component" "agent" }}
{{ include "closeknit.policy" (merge (dict "name" "delays" "group" "closeknit.io" "resources" "nodedelays" "operations" "CREATE, UPDATE") $for) }}
  validations:
    {{- include "closeknit.ownNodeOnly" . | nindent 4 }}
{{- if .Values.scheduler.enabled }}
---
{{ include "closeknit.policy" (dict "root" . "component" "scheduler" "name" "assignments" "group" "closeknit.io" "resources" "nodedelays" "operations" "UPDATE") }}
  validations:
    - expression: dyn(object).?status == dyn(oldObject).?status
      message: the extender may not change what an agent has measured
      reason: Forbidden
    {{- include "closeknit.mayChange" (list "metadata" "key in ['annotations', 'managedFields']" "the extender may not change a NodeDelay's labels, owners or finalizers") | nindent 4 }}
    {{- include "closeknit.mayChange" (list "metadata.annotations" "key == 'closeknit.io/assignment'" "the extender may change only an agent's assignment") | nindent 4 }}
{{- end }}
{{- if .Values.agent.provider }}
---
{{ include "closeknit.policy" (merge (dict "name" "labels" "resources" "nodes" "operations" "UPDATE") $for) }}
  {{- $topology := "key.startsWith('topology.kubernetes.io/') || (key.contains('/') && !key.matches('^(.*[.])?(kubernetes|k8s)[.]io/'))" }}
  validations:
    {{- include "closeknit.ownNodeOnly" . | nindent 4 }}
    {{- include "closeknit.mayChange" (list "spec" "false" "an agent may not change a node's spec") | nindent 4 }}
    {{- include "closeknit.mayChange" (list "metadata" "key in ['labels', 'annotations', 'managedFields']" "an agent may not change a node's owners or finalizers") | nindent 4 }}
    {{- include "closeknit.mayChange" (list "metadata.annotations" "key == 'closeknit.io/agent-labels'" "an agent may change only its own annotation") | nindent 4 }}
    {{- include "closeknit.mayChange" (list "metadata.labels" $topology "an agent may not change a label that has no prefix, or one of Kubernetes' own other than topology") | nindent 4 }}
{{- end }}
{{- end }}
