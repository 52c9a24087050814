{{- if .Values.webhook.enabled }}
{{ include "closeknit.serviceAccount" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: closeknit-webhook
  labels: {{- include "closeknit.labels" (list . "webhook") | nindent 4 }}
rules:
  # It deletes pods, and writes to their workloads, only to restart or end a job that has asked for that, and to let
  # jobs take turns at a ResourceQuota.
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [get, list, watch, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes, resourcequotas, limitranges], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # Read only for a workload that names one, to tell whether Kueue or Kubernetes places its pods by topology.
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, resourceflavors], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, compositepodgroups], verbs: [get]}
  # Read only for a PyTorch task whose container uses a claim, to count its GPUs.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch]}
  {{- if .Values.admissionPolicies.enabled }}
  # OwnerReferencesPermissionEnforcement asks for this verb to let it add an owner. A policy refuses every use of it.
  - {apiGroups: [""], resources: [services], verbs: [delete]}
  {{- end }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if not .Values.webhook.certManager.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [closeknit]
    verbs: [get, patch]
  {{- end }}
---
{{ include "closeknit.binding" (dict "root" . "component" "webhook" "role" "closeknit-webhook") }}
{{- if not .Values.webhook.certManager.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [closeknit-webhook-tls], verbs: [get, patch]}
  # To replace a deleted Secret. RBAC cannot limit create to one name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
{{ include "closeknit.binding" (dict "root" . "component" "webhook" "role" "closeknit-webhook" "namespace" .Release.Namespace) }}
{{- end }}
{{- end }}
