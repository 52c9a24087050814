{{- if (.Values.viewer).enabled }}
# What `explain`, `queue`, `plan --live` and the other views read. Free capacity depends on every namespace's pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-viewer
  labels: {{- include "closeknit.labels" (list . "viewer") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, services, events, persistentvolumeclaims, persistentvolumes, limitranges, resourcequotas]
    verbs: [list]
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates]
    verbs: [list]
  - {apiGroups: [closeknit.io], resources: [nodedelays], verbs: [list]}
  # The first says in which namespace the second is.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [closeknit], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [closeknit-settings], verbs: [get]}
{{- with .Values.viewer.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: closeknit-viewer
  labels: {{- include "closeknit.labels" (list $ "viewer") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: closeknit-viewer}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- else if (.Values.viewer).subjects }}
{{- fail "viewer.subjects needs viewer.enabled=true" }}
{{- end }}
