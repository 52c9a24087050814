{{- if .Values.monitoring.enabled }}
# A pod is an endpoint of each port whose name it has.
apiVersion: v1
kind: Service
metadata: {{- include "closeknit.metadata" (list . "monitoring" "closeknit-metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: closeknit
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
  ports:
    - {name: https, port: 10250, targetPort: https}
    - {name: status, port: 8080, targetPort: status}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "closeknit.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "monitoring") | nindent 6 }}
  endpoints:
    - port: status
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
    {{- if .Values.webhook.enabled }}
    - port: https
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
      scheme: https
      tlsConfig:
        serverName: closeknit-webhook.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "closeknit.tlsSecret" . }}, key: ca.crt}
    {{- end }}
{{- end }}
