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
{{- end }}
