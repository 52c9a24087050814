{{/*
What an admin chooses, by the name of the server's flag. The ConfigMap closeknit-settings holds all of it. Each server
takes its part from there as CLOSEKNIT_ variables, and the command line reads it to decide as the servers do.
*/}}

{{- define "closeknit.webhookSettings" -}}
cluster-domain: {{ .Values.clusterDomain | default "" | quote }}
scheduler-alias: {{ join " " .Values.schedulerAliases | quote }}
no-scheduler: {{ not .Values.scheduler.enabled | quote }}
failover-after: {{ int .Values.backup.failoverAfter | quote }}
{{- end }}

{{- define "closeknit.extenderSettings" -}}
{{- $caps := list }}
{{- range $name, $amount := .Values.backup.capPerNamespace }}
{{- $caps = append $caps (printf "%s=%v" $name $amount) }}
{{- end -}}
levels: {{ join "," .Values.levels | quote }}
cloud-only: {{ .Values.cloudOnly | default false | quote }}
backup-cap: {{ join "," $caps | quote }}
allow-moves: {{ .Values.scheduler.allowMoves | default false | quote }}
{{- /* With --reuse-values the value may be absent, and `default` cannot tell that from false. */}}
no-preemption: {{ eq (toString .Values.scheduler.preemption) "false" | quote }}
give-back-after: {{ int .Values.scheduler.giveBackAfter | quote }}
dedicated-scheduler: {{ eq .Values.scheduler.mode "second" | quote }}
device-policy: {{ not (empty (include "closeknit.hasDevicePolicy" .)) | quote }}
pause-image: {{ quote .Values.backup.pauseImage }}
{{- end }}

{{/* A container's variables. Takes the text of one of the two templates above. */}}
{{- define "closeknit.settingsEnv" -}}
{{- range $flag, $_ := fromYaml . }}
- name: CLOSEKNIT_{{ upper $flag | replace "-" "_" }}
  valueFrom: {configMapKeyRef: {name: closeknit-settings, key: {{ $flag }}}}
{{- end }}
{{- end }}

{{/* Not empty if it has. Only a second scheduler has a ServiceAccount by which the policy can tell it from others. */}}
{{- define "closeknit.hasDevicePolicy" -}}
{{- if and .Values.admissionPolicies.enabled .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}true{{ end }}
{{- end }}

{{/* What the extender adds to placeholder and guard pods, as JSON. */}}
{{- define "closeknit.ownPods" -}}
{{- $given := dict "imagePullSecrets" (.Values.imagePullSecrets | default list) }}
{{- range list "podLabels" "podAnnotations" "podSecurityContext" "containerSecurityContext" }}
{{- $_ := set $given . (include (print "closeknit." .) $ | fromJson) }}
{{- end }}
{{- toJson $given }}
{{- end }}

{{/* The extender reads its settings at start, so a change of this annotation replaces its pods. */}}
{{- define "closeknit.extenderChecksum" -}}
checksum/settings: {{ print (include "closeknit.extenderSettings" .) .Values.delays (include "closeknit.ownPods" .) | sha256sum | quote }}
{{- end }}
