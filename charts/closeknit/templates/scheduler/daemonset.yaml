{{- if and .Values.scheduler.enabled (eq .Values.scheduler.mode "default") }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "closeknit.metadata" (list . "scheduler" "closeknit-extender") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      {{- include "closeknit.podMetadata" (list . (include "closeknit.labels" (list . "scheduler")) (include "closeknit.extenderChecksum" .)) | nindent 6 }}
    spec:
      serviceAccountName: closeknit-scheduler
      # To share 127.0.0.1 with the cluster's kube-scheduler, a static pod on the host's network.
      hostNetwork: true
      {{- $placement := merge (dict "priorityClassName" (include "closeknit.serverClass" .)) .Values.scheduler.controlPlane }}
      {{- include "closeknit.pod" (list . $placement) | nindent 6 }}
      containers:
        {{- include "closeknit.extender" (list . (add1 .Values.scheduler.port)) | nindent 8 }}
      volumes:
        {{- include "closeknit.extenderVolumes" . | nindent 8 }}
{{- end }}
