{{- if .Values.agent.enabled }}
{{ include "closeknit.serviceAccount" (list . "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-agent
  labels: {{- include "closeknit.labels" (list . "agent") | nindent 4 }}
rules:
  - {apiGroups: [closeknit.io], resources: [nodedelays], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [closeknit.io], resources: [probesets], verbs: [list, watch]}
  {{- if .Values.agent.provider }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  {{- end }}
---
{{ include "closeknit.binding" (dict "root" . "component" "agent" "role" "closeknit-agent") }}
{{- end }}
