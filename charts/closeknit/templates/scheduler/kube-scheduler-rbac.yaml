{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
# The built-in roles follow the cluster's version; a copy of them would go stale.
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "name" "closeknit-kube-scheduler" "role" "system:kube-scheduler") }}
---
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "name" "closeknit-volume-scheduler" "role" "system:volume-scheduler") }}
---
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "name" "closeknit-authentication-reader" "role" "extension-apiserver-authentication-reader" "namespace" "kube-system") }}
---
# system:kube-scheduler can create any Lease, but renew only the one named kube-scheduler.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-scheduler") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [closeknit-scheduler], verbs: [get, update]}
---
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "role" "closeknit-scheduler" "namespace" .Release.Namespace) }}
{{- end }}
