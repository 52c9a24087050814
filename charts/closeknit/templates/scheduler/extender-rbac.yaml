{{- if .Values.scheduler.enabled }}
{{ include "closeknit.serviceAccount" (list . "scheduler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-extender
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, services, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # A pod on a failed node is deleted as Kubernetes deletes it, since its disruption budget would refuse an eviction.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [closeknit-backup], verbs: [get]}
  - {apiGroups: [closeknit.io], resources: [nodedelays], verbs: [list, watch, patch, delete]}
  - {apiGroups: [closeknit.io], resources: [probesets], verbs: [get, create, patch]}
---
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "role" "closeknit-extender") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-extender") | nindent 2 }}
rules:
  # Placeholder pods and guard pods.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [closeknit-extender]
    verbs: [get, watch, patch]
---
{{ include "closeknit.binding" (dict "root" . "component" "scheduler" "role" "closeknit-extender" "namespace" .Release.Namespace) }}
{{- end }}
