{{- define "closeknit.admissionMetadata" -}}
name: closeknit
labels: {{- include "closeknit.labels" (list . "webhook") | nindent 2 }}
annotations:
  # Otherwise AKS edits namespaceSelector, and the next upgrade conflicts with it.
  admissions.enforcer/disabled: "true"
  {{- if .Values.webhook.certManager.enabled }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/closeknit-webhook
  {{- end }}
{{- end }}

{{/* Each writer has a Secret of its own, so that a release can change from one to the other. */}}
{{- define "closeknit.tlsSecret" -}}
{{ ternary "closeknit-webhook-issued" "closeknit-webhook-tls" .Values.webhook.certManager.enabled }}
{{- end }}

{{/* Takes (list $ PATH). There is no caBundle: the webhook process or cert-manager is that field's only owner. */}}
{{- define "closeknit.admissionClient" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: closeknit-webhook
    namespace: {{ (first .).Release.Namespace | quote }}
    port: 10250
    path: {{ last . }}
namespaceSelector:
  matchExpressions:
    - {{ include "closeknit.safeExclusions" (first .) }}
    {{- range include "closeknit.namespaceRules" (first .) | fromJsonArray }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* An outage must never block its own repair. */}}
{{- define "closeknit.safeExclusions" -}}
{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}}
{{- end }}

{{/* webhook.namespaceSelector as a JSON list of requirements. */}}
{{- define "closeknit.namespaceRules" -}}
{{- $selector := .Values.webhook.namespaceSelector | default dict }}
{{- $rules := $selector.matchExpressions | default list }}
{{- range $rules }}
{{- if eq (has .operator (list "In" "NotIn")) (empty .values) }}
{{- fail (printf "webhook.namespaceSelector: the rule for %s needs values if its operator is In or NotIn, and none otherwise" .key) }}
{{- end }}
{{- end }}
{{- range $key, $value := include "closeknit.withoutNulls" $selector.matchLabels | fromJson }}
{{- $rules = append $rules (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- toJson $rules }}
{{- end }}
