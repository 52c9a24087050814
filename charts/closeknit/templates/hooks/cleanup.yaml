{{/* Takes (list $ NAME EVENTS). */}}
{{- define "closeknit.cleanupMetadata" -}}
{{ include "closeknit.metadata" (list (first .) "cleanup" (index . 1)) }}
annotations:
  helm.sh/hook: {{ last . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- /* After the rest has gone, so that a failure here cannot block the uninstall, and no new pod is routed to closeknit. */}}
{{- $jobs := list }}
{{- if or .Values.webhook.enabled .Values.scheduler.enabled }}
{{- $jobs = append $jobs (dict "name" "closeknit-cleanup" "events" "post-delete" "args" (list "cleanup")) }}
{{- end }}
{{- /* A template cannot tell what the last revision had, so this follows every upgrade that leaves the scheduler off. */}}
{{- if not .Values.scheduler.enabled }}
{{- $jobs = append $jobs (dict "name" "closeknit-cleanup-conditions" "events" "post-upgrade,post-rollback" "args" (list "cleanup" "--conditions-only")) }}
{{- end }}
{{- $events := list }}
{{- range $jobs }}{{ $events = append $events .events }}{{ end }}
{{- $metadata := include "closeknit.cleanupMetadata" (list . "closeknit-cleanup" (join "," $events)) }}

{{- if .Values.cleanup.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- omit (fromYaml $metadata) "namespace" | toYaml | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [closeknit-backup], verbs: [get]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [closeknit], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- omit (fromYaml $metadata) "namespace" | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: closeknit-cleanup}
subjects:
  - {kind: ServiceAccount, name: closeknit-cleanup, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "closeknit.selector" (list . "cleanup") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress: {{- include "closeknit.apiServerEgress" . | nindent 4 }}
{{- end }}
{{- range $jobs }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "closeknit.cleanupMetadata" (list $ .name .events) | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240 # within Helm's timeout
  template:
    metadata:
      {{- include "closeknit.podMetadata" (list $ (include "closeknit.labels" (list $ "cleanup")) "") | nindent 6 }}
    spec:
      serviceAccountName: closeknit-cleanup
      restartPolicy: Never
      {{- /* Not the servers' default PriorityClass, which has gone by the time that this runs. */}}
      {{- $placement := set (include "closeknit.hookPlacement" $ | fromJson) "priorityClassName" $.Values.priorityClassName }}
      {{- include "closeknit.pod" (list $ $placement) | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "closeknit.image" $ | nindent 10 }}
          args: {{ toJson .args }}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          {{- include "closeknit.containerSecurity" $ | nindent 10 }}
{{- end }}
{{- end }}
