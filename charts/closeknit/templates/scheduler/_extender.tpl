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
    {{- if $root.Values.delays }}
    - --delays=/etc/closeknit/delays.csv
    {{- end }}
  env:
    {{- include "closeknit.serverEnv" $root | nindent 4 }}
    {{- include "closeknit.extenderSettings" $root | include "closeknit.settingsEnv" | trim | nindent 4 }}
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
- {name: delays, configMap: {name: closeknit-settings, items: [{key: delays.csv, path: delays.csv}]}}
{{- end }}
{{- end }}
