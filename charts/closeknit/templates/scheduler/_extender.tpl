{{/* The extender's container. Takes (list $ STATUS_PORT). */}}
{{- define "closeknit.extender" -}}
{{- $root := first . -}}
- name: extender
  {{- include "closeknit.image" $root | nindent 2 }}
  args:
    - extender
    - --listen=127.0.0.1:{{ $root.Values.scheduler.port }}
    - --status-listen=[$(POD_IP)]:{{ last . }}
    - --namespace={{ $root.Release.Namespace }}
    - --lease=closeknit-extender
    {{- with $root.Values.levels }}
    - --levels={{ join "," . }}
    {{- end }}
    {{- if $root.Values.delays }}
    - --delays=/etc/closeknit/delays.csv
    {{- end }}
    {{- if $root.Values.cloudOnly }}
    - --cloud-only
    {{- end }}
    {{- with $root.Values.backup.capPerNamespace }}
    - --backup-cap={{ range $name, $amount := . }}{{ $name }}={{ $amount }},{{ end }}
    {{- end }}
    {{- if $root.Values.scheduler.allowMoves }}
    - --allow-moves
    {{- end }}
    {{- if eq $root.Values.scheduler.mode "second" }}
    - --dedicated-scheduler
    {{- end }}
    - --pause-image={{ $root.Values.backup.pauseImage }}
    - --give-back-after={{ int $root.Values.scheduler.giveBackAfter }}
  env: {{- include "closeknit.env" $root | nindent 4 }}
  ports:
    - {name: status, containerPort: {{ last . }}}
  {{- include "closeknit.probes" (list (last .) "HTTP") | nindent 2 }}
  resources: {{- toYaml $root.Values.scheduler.extenderResources | nindent 4 }}
  {{- include "closeknit.containerSecurity" $root | nindent 2 }}
  volumeMounts:
    - {name: tmp, mountPath: /tmp}
    {{- if $root.Values.delays }}
    - {name: delays, mountPath: /etc/closeknit, readOnly: true}
    {{- end }}
{{- end }}

{{- define "closeknit.extenderVolumes" -}}
- {name: tmp, emptyDir: {}}
{{- if .Values.delays }}
- {name: delays, configMap: {name: closeknit-delays}}
{{- end }}
{{- end }}
