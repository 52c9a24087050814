{{/*
Object names do not depend on the release. A cluster has one scheduler named closeknit and one owner of the
closeknit.io keys, so Helm should refuse a second release, and with fixed names it does.
*/}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "closeknit.selector" -}}
app.kubernetes.io/name: closeknit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "closeknit.labels" -}}
{{ include "closeknit.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Of an object in the release's namespace. Takes (list $ COMPONENT NAME). */}}
{{- define "closeknit.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "closeknit.labels" (initial .) | nindent 2 }}
{{- end }}

{{/* Every schedulerName that means closeknit, as a JSON list, which is also a CEL list. */}}
{{- define "closeknit.schedulerNames" -}}
{{- $aliases := .Values.schedulerAliases | default list }}
{{- if or (has "default-scheduler" $aliases) (has "closeknit" $aliases) }}
{{- fail "schedulerAliases cannot hold default-scheduler or closeknit. To use the cluster's own scheduler, set scheduler.mode=default" }}
{{- end }}
{{- prepend $aliases "closeknit" | toJson }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "closeknit.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "closeknit.metadata" (append . (print "closeknit-" (last .))) | nindent 2 }}
{{- end }}

{{/* Grants a role to a component's ServiceAccount: a Role if a namespace is given, else a ClusterRole. */}}
{{- define "closeknit.binding" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | default .role }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "closeknit.labels" (list .root .component) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .role }}
subjects:
  - kind: ServiceAccount
    name: closeknit-{{ .component }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
