{{- define "closeknit.cleanupMetadata" -}}
{{ include "closeknit.metadata" (list . "cleanup" "closeknit-cleanup") }}
annotations:
  # After the rest has gone, so that a failure here cannot block the uninstall, and no new pod is routed to closeknit.
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if and .Values.cleanup.enabled (or .Values.webhook.enabled .Values.scheduler.enabled) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "closeknit.cleanupMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- omit (include "closeknit.cleanupMetadata" . | fromYaml) "namespace" | toYaml | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [closeknit-backup], verbs: [get]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [closeknit], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- omit (include "closeknit.cleanupMetadata" . | fromYaml) "namespace" | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: closeknit-cleanup}
subjects:
  - {kind: ServiceAccount, name: closeknit-cleanup, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "closeknit.cleanupMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "closeknit.selector" (list . "cleanup") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress: {{- include "closeknit.apiServerEgress" . | nindent 4 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "closeknit.cleanupMetadata" . | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240 # within Helm's timeout
  template:
    metadata:
      labels: {{- include "closeknit.labels" (list . "cleanup") | nindent 8 }}
    spec:
      serviceAccountName: closeknit-cleanup
      restartPolicy: Never
      {{- /* Not the servers' default PriorityClass, which has gone by the time that this runs. */}}
      {{- include "closeknit.pod" (list . .Values) | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "closeknit.image" . | nindent 10 }}
          args: [cleanup]
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          {{- include "closeknit.containerSecurity" . | nindent 10 }}
{{- end }}
