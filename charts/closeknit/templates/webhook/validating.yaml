{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "closeknit.admissionMetadata" . | nindent 2 }}
webhooks:
  - name: validate.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/validate") | nindent 4 }}
    # This brings a mistake to the user at apply. Pods are checked when they are created, so it may be skipped.
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
      - operations: [CREATE, UPDATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets, deployments, daemonsets]
        scope: Namespaced
      - operations: [CREATE, UPDATE]
        apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        scope: Namespaced
      - operations: [CREATE, UPDATE]
        apiGroups: [jobset.x-k8s.io]
        apiVersions: ["*"]
        resources: [jobsets]
        scope: Namespaced
      - operations: [CREATE, UPDATE]
        apiGroups: [leaderworkerset.x-k8s.io]
        apiVersions: [v1]
        resources: [leaderworkersets]
        scope: Namespaced
    matchConditions:
      # Looser than opting in, so that a misspelt or misplaced key is caught too. It is one expression because
      # the API server evaluates every condition, and most requests are controllers' pods.
      - name: mentions-closeknit-and-is-no-controllers-pod
        expression: |-
          (
            request.resource.resource != 'pods'
            || !object.?metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
          ) && (
            [
              object,
              object.?spec.?template.orValue({}),
              object.?spec.?jobTemplate.orValue({}),
              object.?spec.?jobTemplate.?spec.?template.orValue({}),
              object.?spec.?leaderWorkerTemplate.?leaderTemplate.orValue({}),
              object.?spec.?leaderWorkerTemplate.?workerTemplate.orValue({})
            ]
            + object.?spec.?replicatedJobs.orValue([]).map(job, job.?template.orValue({}))
            + object.?spec.?replicatedJobs.orValue([]).map(job, job.?template.?spec.?template.orValue({}))
          ).exists(part,
            part.?metadata.?labels.orValue({}).exists(key, key.lowerAscii().contains('closeknit'))
            || part.?metadata.?annotations.orValue({}).exists(key, key.lowerAscii().contains('closeknit'))
            || part.?spec.?schedulerName.orValue('') in {{ include "closeknit.schedulerNames" . }}
          )
  # Keeps a finished Job past its ttlSecondsAfterFinished while the rest of its job runs. No user's deletion comes here.
  - name: expiry.closeknit.io
    {{- include "closeknit.admissionClient" (list . "/validate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {operations: [DELETE], apiGroups: [batch], apiVersions: [v1], resources: [jobs], scope: Namespaced}
    matchConditions:
      - name: opted-in-and-expired
        expression: |-
          request.userInfo.username == 'system:serviceaccount:kube-system:ttl-after-finished-controller'
          && 'closeknit.io/job' in oldObject.?spec.?template.?metadata.?labels.orValue({})
{{- end }}
