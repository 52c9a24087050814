{{- if .Values.webhook.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook") | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "webhook") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "closeknit.labels" (list . "webhook") | nindent 8 }}
      annotations:
        checksum/settings: {{ include "closeknit.webhookSettings" . | sha256sum | quote }}
    spec:
      serviceAccountName: closeknit-webhook
      {{- include "closeknit.serverPod" (list . "webhook") | nindent 6 }}
      containers:
        - name: webhook
          {{- include "closeknit.image" . | nindent 10 }}
          args:
            - webhook
            - --listen=[$(POD_IP)]:10250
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
            {{- include "closeknit.env" . | nindent 12 }}
            {{- include "closeknit.webhookSettings" . | include "closeknit.settingsEnv" | trim | nindent 12 }}
          ports:
            # A private GKE control plane reaches only ports 443 and 10250.
            - {name: https, containerPort: 10250}
          {{- include "closeknit.probes" (list 10250 "HTTPS") | nindent 10 }}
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
