{{- define "closeknit.apiServerEgress" -}}
# Any port, because API servers differ in theirs.
- ports: [{protocol: TCP}]
  {{- with .Values.networkPolicy.apiServer }}
  to: {{- toYaml . | nindent 4 }}
  {{- end }}
# Some providers give pods the API server's address as a name.
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $apiServer := .Values.networkPolicy.apiServer | default list }}
{{- $metrics := .Values.networkPolicy.metrics | default list }}
{{- range $component := list "webhook" "scheduler" "agent" }}
{{- if (get $.Values $component).enabled }}
{{- $agents := list (dict "podSelector" (dict "matchLabels" (include "closeknit.selector" (list $ "agent") | fromYaml))) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "closeknit.metadata" (list $ $component (print "closeknit-" $component)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "closeknit.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- if eq $component "webhook" }}
    # Admission and metrics share the port, so it is open to all unless both kinds of caller are listed.
    - ports: [{port: https, protocol: TCP}]
      {{- if and $apiServer $metrics }}
      from: {{- concat $apiServer $metrics | toYaml | nindent 8 }}
      {{- end }}
    {{- else }}
    - ports: [{port: status, protocol: TCP}]
      {{- with $metrics }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- if eq $component "agent" }}
    - ports: [{port: probes, protocol: UDP}]
      from: {{- toYaml $agents | nindent 8 }}
    {{- end }}
  egress:
    {{- include "closeknit.apiServerEgress" $ | nindent 4 }}
    {{- if eq $component "agent" }}
    - ports: [{port: probes, protocol: UDP}]
      to: {{- toYaml $agents | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
