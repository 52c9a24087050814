{{/*
What all of the chart's pods share. Defaults that harden a pod are here and not in values.yaml, because
`helm upgrade --reuse-values` sees only the values of the chart that was installed before.
*/}}

{{- define "closeknit.podLabels" -}}
{{- range $key, $_ := .Values.podLabels }}
{{- if regexMatch "^(app\\.kubernetes\\.io/(name|instance|component|version|managed-by)$|closeknit\\.io/|pod-template-hash$)" $key }}
{{- fail (printf "podLabels cannot set %s, which closeknit or Kubernetes sets and selects pods by" $key) }}
{{- end }}
{{- end }}
{{- include "closeknit.withoutNulls" .Values.podLabels }}
{{- end }}

{{- define "closeknit.podAnnotations" -}}
{{- range $key, $_ := .Values.podAnnotations }}
{{- if regexMatch "^(closeknit\\.io/|checksum/(settings|config)$)" $key }}
{{- fail (printf "podAnnotations cannot set %s, which is closeknit's own" $key) }}
{{- end }}
{{- end }}
{{- include "closeknit.withoutNulls" .Values.podAnnotations }}
{{- end }}

{{/* A map as JSON. Helm removes a key that is set to null only if values.yaml has that key. */}}
{{- define "closeknit.withoutNulls" -}}
{{- $kept := dict }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $kept $key $value }}{{ end }}
{{- end }}
{{- toJson $kept }}
{{- end }}

{{/* A pod template's metadata. Takes (list $ LABELS ANNOTATIONS), the chart's own for that pod, as YAML. */}}
{{- define "closeknit.podMetadata" -}}
{{- $labels := merge (include "closeknit.podLabels" (first .) | fromJson) (index . 1 | fromYaml) }}
{{- $annotations := merge (include "closeknit.podAnnotations" (first .) | fromJson) (last . | fromYaml) -}}
labels: {{- toYaml $labels | nindent 2 }}
{{- with $annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "closeknit.podSecurityContext" -}}
{{- $own := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- include "closeknit.withoutNulls" (mergeOverwrite $own (.Values.podSecurityContext | default dict)) }}
{{- end }}

{{- define "closeknit.containerSecurityContext" -}}
{{- $own := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- include "closeknit.withoutNulls" (mergeOverwrite $own (.Values.containerSecurityContext | default dict)) }}
{{- end }}

{{- define "closeknit.containerSecurity" -}}
securityContext: {{ include "closeknit.containerSecurityContext" . }}
{{- end }}

{{/* Takes (list $ PLACEMENT), where PLACEMENT may have a nodeSelector, tolerations, an affinity and a priorityClassName. */}}
{{- define "closeknit.pod" -}}
# Service links would add CLOSEKNIT_* variables, which closeknit reads as flags.
enableServiceLinks: false
securityContext: {{ include "closeknit.podSecurityContext" (first .) }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get (last $) $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* A hook's placement, as JSON. It runs alone, or after the servers have gone, so it takes no rule about other pods. */}}
{{- define "closeknit.hookPlacement" -}}
{{- $placement := pick .Values "nodeSelector" "tolerations" }}
{{- with (.Values.affinity).nodeAffinity }}{{ $_ := set $placement "affinity" (dict "nodeAffinity" .) }}{{ end }}
{{- toJson $placement }}
{{- end }}

{{/* Takes (list IMAGE DEFAULT_TAG). With a digest, the tag only tells people and `doctor` the version. */}}
{{- define "closeknit.imageName" -}}
{{- $image := first . }}
{{- $name := printf "%s:%s" $image.repository ($image.tag | default (last .)) }}
{{- list $name $image.digest | compact | join "@" | quote }}
{{- end }}

{{- define "closeknit.image" -}}
image: {{ include "closeknit.imageName" (list .Values.image .Chart.AppVersion) }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "closeknit.env" -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- name: TMPDIR
  value: /tmp
{{- end }}

{{/* For the containers that run closeknit's own servers. */}}
{{- define "closeknit.serverEnv" -}}
{{ include "closeknit.env" . }}
- name: CLOSEKNIT_LOG_LEVEL
  value: {{ .Values.logLevel | default "info" }}
{{- end }}

{{/* Takes (list PORT SCHEME). */}}
{{- define "closeknit.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: {{ last . }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: {{ last . }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ first . }}, scheme: {{ last . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
