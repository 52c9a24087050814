apiVersion: v1
kind: ConfigMap
metadata: {{- include "closeknit.metadata" (list . "settings" "closeknit-settings") | nindent 2 }}
data:
  {{- if .Values.webhook.enabled }}
  {{- include "closeknit.webhookSettings" . | nindent 2 }}
  {{- end }}
  {{- if .Values.scheduler.enabled }}
  {{- include "closeknit.extenderSettings" . | nindent 2 }}
  {{- if contains "\x00" (.Values.delays | default "") }}
  {{- fail "delays is not UTF-8 text, which is all that Helm can store: save the table as CSV in UTF-8" }}
  {{- end }}
  delays.csv: {{ .Values.delays | default "" | quote }}
  own-pods.json: {{ include "closeknit.ownPods" . | toJson }}
  {{- end }}
---
# For the extender, and for users of the command line. The chart binds it to no user, because the table of delays names nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "closeknit.metadata" (list . "settings" "closeknit-settings-reader") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [closeknit-settings], verbs: [get]}
{{- if .Values.scheduler.enabled }}
---
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "name" "closeknit-extender-settings" "role" "closeknit-settings-reader" "namespace" .Release.Namespace) }}
{{- end }}
