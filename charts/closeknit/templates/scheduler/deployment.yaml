{{- define "closeknit.schedulerAnnotations" -}}
checksum/config: {{ include "closeknit.schedulerConfig" . | sha256sum | quote }}
{{ include "closeknit.extenderChecksum" . }}
kubectl.kubernetes.io/default-container: extender
{{- end }}

{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
{{- if eq (int .Values.scheduler.port) 8080 }}
{{- fail "scheduler.port cannot be 8080, which the extender's probes and metrics use" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-scheduler") | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      {{- include "closeknit.podMetadata" (list . (include "closeknit.labels" (list . "scheduler")) (include "closeknit.schedulerAnnotations" .)) | nindent 6 }}
    spec:
      serviceAccountName: closeknit-scheduler
      {{- include "closeknit.serverPod" (list . "scheduler") | nindent 6 }}
      containers:
        - name: kube-scheduler
          image: {{ include "closeknit.imageName" (list .Values.scheduler.image (include "closeknit.upstreamVersion" .)) }}
          command: [kube-scheduler]
          args: {{- include "closeknit.schedulerArgs" . | nindent 12 }}
          env: {{- include "closeknit.env" . | nindent 12 }}
          ports:
            - {name: health, containerPort: 10259}
          # 1.30 has no /livez or /readyz.
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.scheduler.resources | nindent 12 }}
          {{- include "closeknit.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/kube-scheduler, readOnly: true}
        {{- include "closeknit.extender" (list . 8080) | nindent 8 }}
      volumes:
        - {name: config, configMap: {name: closeknit-scheduler}}
        {{- include "closeknit.extenderVolumes" . | nindent 8 }}
{{- end }}
