{{- if and .Values.monitoring.enabled .Values.monitoring.alerts }}
{{- $ours := printf `job="closeknit-metrics", namespace="%s"` .Release.Namespace }}
{{- $active := printf "and on (instance) closeknit_active{%s} == 1" $ours }}
{{- $workload := "{{ if $labels.workload }}{{ $labels.workload }} in {{ $labels.workload_namespace }}{{ else }}a further workload{{ end }}" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "closeknit.monitoringMetadata" . | nindent 2 }}
spec:
  groups:
    - name: closeknit
      rules:
        {{- if .Values.webhook.enabled }}
        - alert: CloseknitWebhookDown
          expr: absent(up{ {{- $ours }}, component="webhook"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "No webhook answers, so opted-in pods cannot be created."}
        - alert: CloseknitCertificateExpiring
          expr: closeknit_certificate_expiry_timestamp_seconds{ {{- $ours }}, component="webhook"} - time() < 3 * 86400
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "The webhook's certificate expires within three days and has not been renewed."}
        {{- end }}
        {{- if .Values.scheduler.enabled }}
        - alert: CloseknitExtenderDown
          expr: absent(closeknit_active{ {{- $ours -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "No extender is active, so opted-in pods are not scheduled."}
        - alert: CloseknitWaiting
          expr: max by (namespace, reason) (closeknit_waiting{ {{- $ours -}} } {{ $active }}) > 0
          for: 1h
          labels: {severity: info}
          annotations: {summary: "Jobs or pods have waited for an hour with reason {{`{{ $labels.reason }}`}}. See closeknit jobs."}
        - alert: CloseknitBoundBroken
          expr: max by (namespace, workload_namespace, workload) (closeknit_broken_bounds{ {{- $ours -}} } {{ $active }}) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "A running pod of {{ $workload }} is no longer within its delay bound."}
        - alert: CloseknitBoundNotMeasured
          expr: max by (namespace, workload_namespace, workload) (closeknit_unmeasured_bounds{ {{- $ours -}} } {{ $active }}) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "A pod of {{ $workload }} has a delay bound that is not measured. See closeknit doctor."}
        - alert: CloseknitPodsUncovered
          expr: max by (namespace, workload_namespace, workload) (closeknit_uncovered_pods{ {{- $ours -}} } {{ $active }}) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "A pod of {{ $workload }} has no backup room, so one node's failure could leave it Pending."}
        {{- end }}
        {{- if .Values.agent.enabled }}
        - alert: CloseknitAgentFailing
          expr: closeknit_agent_failing{ {{- $ours -}} } > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "{{`{{ $labels.pod }} keeps failing at its task {{ $labels.task }}`}}. Its log says why."}
        {{- end }}
        - alert: CloseknitCacheStale
          # The ages at which a server turns unready.
          expr: |-
            closeknit_cache_age_seconds{ {{- $ours }}, component!="agent"} > 90
            or closeknit_cache_age_seconds{ {{- $ours }}, component="agent"} > 900
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "{{`{{ $labels.pod }} has lost its watch of {{ $labels.kind }}`}} objects."}
        - alert: CloseknitWritesFailing
          expr: sum by (namespace, queue) (rate(closeknit_work_failures_total{ {{- $ours -}} }[5m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations: {summary: "Background work in the queue {{`{{ $labels.queue }}`}} keeps failing, so pods may stay Pending. The log says why."}
        - alert: CloseknitRequestsFailing
          expr: |-
            sum by (namespace, route) (rate(closeknit_request_seconds_count{ {{- $ours }}, outcome="error"}[5m]))
            / sum by (namespace, route) (rate(closeknit_request_seconds_count{ {{- $ours -}} }[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "More than 5% of the calls to {{`{{ $labels.route }}`}} fail."}
        - alert: CloseknitRequestsSlow
          expr: histogram_quantile(0.99, sum by (namespace, route, le) (rate(closeknit_request_seconds_bucket{ {{- $ours }}, outcome!="held"}[5m]))) > 2
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "More than 1% of the calls to {{`{{ $labels.route }}`}} take over 2 s, and may soon time out."}
{{- end }}
