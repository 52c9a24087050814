{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "closeknit.admissionMetadata" . | nindent 2 }}
webhooks:
  - name: mutate.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/mutate") | nindent 4 }}
    # A pod admitted without its variables or its scheduler cannot be repaired. Only opted-in pods can be held up.
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: opted-in
        expression: |-
          'closeknit.io/job' in object.?metadata.?labels.orValue({})
          || 'closeknit.io/max-delay' in object.?metadata.?annotations.orValue({})
          || 'closeknit.io/own-containers' in object.?metadata.?annotations.orValue({})
          || object.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'closeknit.io/job-incomplete')
          || object.?spec.?schedulerName.orValue('') in {{ include "closeknit.schedulerNames" . }}
  # Writes the run into a Job that a CronJob or a JobSet makes. Its template cannot be changed later, and both retry.
  - name: runs.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/mutate") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs], scope: Namespaced}
    matchConditions:
      - name: opted-in-with-an-implied-run
        expression: |-
          'closeknit.io/job' in object.?spec.?template.?metadata.?labels.orValue({})
          && !('closeknit.io/run' in object.?spec.?template.?metadata.?annotations.orValue({}))
          && (
            'batch.kubernetes.io/cronjob-scheduled-timestamp' in object.?metadata.?annotations.orValue({})
            || 'jobset.sigs.k8s.io/jobset-name' in object.?metadata.?labels.orValue({})
          )
  # Lifts the default backoffLimit of a Job that restarts as a group, which takes one of these two annotations.
  - name: backoff.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs], scope: Namespaced}
    matchConditions:
      - name: may-restart-and-has-the-default-limit
        expression: |-
          'closeknit.io/job' in object.?spec.?template.?metadata.?labels.orValue({})
          && ['closeknit.io/restart', 'closeknit.io/framework'].exists(key, key in object.spec.template.metadata.?annotations.orValue({}))
          && object.spec.?backoffLimit.orValue(6) == 6
  # Keeps a Job from counting a failure that closeknit counts itself, or has caused. No kubelet waits long for it.
  - name: failures.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    objectSelector:
      matchExpressions: [{key: closeknit.io/job, operator: Exists}]
    rules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/status], scope: Namespaced}
    matchConditions:
      - name: has-failed-and-would-be-counted
        expression: |-
          'batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])
          && ['closeknit.io/attempt', 'closeknit.io/peer-evicted'].exists(key, key in object.metadata.?annotations.orValue({}))
          && (
            object.?status.?phase.orValue('') == 'Failed'
            || object.?status.?conditions.orValue([]).exists(c, c.type == 'DisruptionTarget' && c.status == 'True')
          )
  {{- if .Values.scheduler.enabled }}
  # kube-scheduler reports each step on the way to a job's start as a Warning. These are stored as Normal.
  - name: events.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchPolicy: Exact
    rules:
      - {operations: [CREATE], apiGroups: [events.k8s.io], apiVersions: [v1], resources: [events], scope: Namespaced}
    matchConditions:
      - name: is-a-passing-step
        expression: |-
          object.?reportingController.orValue('') == 'closeknit'
          && object.?note.orValue('').matches('closeknit: (waiting for (the rest|victims)|checking that|planned on)')
  {{- end }}
{{- end }}
