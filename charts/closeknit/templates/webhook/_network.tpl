{{/* A private GKE control plane reaches only ports 443 and 10250. On the host's network, 10250 is the kubelet's. */}}
{{- define "closeknit.webhookPort" -}}
{{- $onHost := .Values.webhook.hostNetwork | default false }}
{{- $port := .Values.webhook.port | default (ternary 9724 10250 $onHost) | int }}
{{- $taken := dict "10248" "the kubelet" "10250" "the kubelet" "10249" "kube-proxy" "10256" "kube-proxy" }}
{{- if and .Values.agent.enabled (eq (toString .Values.agent.provider) "gce") }}
{{- $_ := set $taken "9723" "the agent" }}
{{- end }}
{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "default") }}
{{- $_ := set $taken (add1 .Values.scheduler.port | toString) "the extender" }}
{{- end }}
{{- if and $onHost (hasKey $taken (toString $port)) }}
{{- fail (printf "webhook.port cannot be %d with webhook.hostNetwork, because %s listens there" $port (get $taken (toString $port))) }}
{{- end }}
{{- $port }}
{{- end }}
