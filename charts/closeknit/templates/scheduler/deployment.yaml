{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "second") }}
{{- if eq (int .Values.scheduler.port) 8080 }}
{{- fail "scheduler.port cannot be 8080, which the extender's probes and metrics use" }}
{{- end }}
{{- $tag := .Values.scheduler.image.tag | default (include "closeknit.upstreamVersion" .) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-scheduler") | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 8 }}
      annotations:
        checksum/config: {{ include "closeknit.schedulerConfig" . | sha256sum | quote }}
        {{- include "closeknit.extenderChecksum" . | nindent 8 }}
        kubectl.kubernetes.io/default-container: extender
    spec:
      serviceAccountName: closeknit-scheduler
      {{- include "closeknit.serverPod" (list . "scheduler") | nindent 6 }}
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%s" .Values.scheduler.image.repository $tag | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            - --bind-address=$(POD_IP)
            {{- if semverCompare ">=1.33.0 <1.38.0" (include "closeknit.schedulerMinor" .) }}
            # With this gate on, a pod can stall after its victims have gone. A version after 1.37 may lock the gate,
            # and would then not start with this flag.
            - --feature-gates=SchedulerAsyncPreemption=false
            {{- end }}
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
