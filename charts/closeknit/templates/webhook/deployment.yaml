{{- if .Values.webhook.enabled }}
{{- $port := include "closeknit.webhookPort" . }}
{{- $checksum := printf "checksum/settings: %q" (include "closeknit.webhookSettings" . | sha256sum) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook") | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  {{- if .Values.webhook.hostNetwork }}
  {{- $nodes := include "closeknit.serverNodes" . | int }}
  {{- if and $nodes (lt $nodes (int .Values.webhook.replicas)) }}
  {{- fail (printf "with webhook.hostNetwork each replica needs a node of its own, and only %d can take one: lower webhook.replicas" $nodes) }}
  {{- end }}
  # A new pod cannot share a node's port with an old one, and there may be no spare node.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "webhook") | nindent 6 }}
  template:
    metadata:
      {{- include "closeknit.podMetadata" (list . (include "closeknit.labels" (list . "webhook")) $checksum) | nindent 6 }}
    spec:
      serviceAccountName: closeknit-webhook
      {{- if .Values.webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "closeknit.serverPod" (list . "webhook") | nindent 6 }}
      containers:
        - name: webhook
          {{- include "closeknit.image" . | nindent 10 }}
          args:
            - webhook
            - --listen=[$(POD_IP)]:{{ $port }}
            - --namespace={{ .Release.Namespace }}
            {{- if .Values.webhook.certManager.enabled }}
            - --tls-cert=/etc/closeknit/tls.crt
            - --tls-key=/etc/closeknit/tls.key
            {{- else }}
            - --service=closeknit-webhook
            - --tls-secret=closeknit-webhook-tls
            - --webhook-configuration=closeknit
            {{- end }}
          env:
            {{- include "closeknit.serverEnv" . | nindent 12 }}
            {{- include "closeknit.webhookSettings" . | include "closeknit.settingsEnv" | trim | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ $port }}}
          {{- include "closeknit.probes" (list $port "HTTPS") | nindent 10 }}
          lifecycle:
            # API servers keep calling a pod for a moment after it has left the Service.
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml .Values.webhook.resources | nindent 12 }}
          {{- include "closeknit.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.webhook.certManager.enabled }}
            - {name: tls, mountPath: /etc/closeknit, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.webhook.certManager.enabled }}
        - {name: tls, secret: {secretName: {{ include "closeknit.tlsSecret" . }}}}
        {{- end }}
{{- end }}
