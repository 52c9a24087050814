{{- if and .Values.admissionPolicies.enabled .Values.webhook.enabled }}
{{- $for := dict "root" . "component" "webhook" }}
{{ include "closeknit.policy" (merge (dict "name" "pods" "resources" "pods, pods/status" "operations" "UPDATE") $for) }}
  {{- include "closeknit.podRules" (list list (list "closeknit.io/attempt") list) | nindent 2 }}
---
{{ include "closeknit.policy" (merge (dict "name" "pod-deletion" "resources" "pods" "operations" "DELETE") $for) }}
  validations:
    - expression: |-
        'closeknit.io/job' in oldObject.metadata.?labels.orValue({})
        && (
          {{ include "closeknit.restartsOrEnds" "oldObject" }}
          || 'closeknit.io/peer-evicted' in oldObject.metadata.?annotations.orValue({})
          || (
            oldObject.spec.?nodeName.orValue('') == '' && oldObject.?status.?phase.orValue('') == 'Pending'
            && oldObject.metadata.?ownerReferences.orValue([]).exists(owner,
              owner.?controller.orValue(false) && owner.kind in ['Job', 'StatefulSet', 'ReplicaSet'])
          )
        )
      message: closeknit may delete only the pods of a job that it restarts or ends, or a job's pod that has no node and will be made again
      reason: Forbidden
---
{{ include "closeknit.policy" (merge (dict "name" "jobs" "group" "batch" "resources" "jobs/status" "operations" "UPDATE") $for) }}
  validations:
    {{- include "closeknit.workloadRules" . | nindent 4 }}
    {{- /* A suspended Job needs a startTime to end, and Kubernetes 1.30 needs the counts and the completionTime. */}}
    {{- include "closeknit.mayChange" (list "status" "key in ['conditions', 'startTime', 'completionTime', 'active', 'ready']" "closeknit may only end a Job") | nindent 4 }}
    - expression: |-
        object.status.?conditions.orValue([]).all(c, c.?reason.orValue('') == 'JobEnded' || c in oldObject.status.?conditions.orValue([]))
        && oldObject.status.?conditions.orValue([]).all(c, object.status.?conditions.orValue([]).exists(new, new.type == c.type))
      message: closeknit may only end a Job
      reason: Forbidden
---
{{ include "closeknit.policy" (merge (dict "name" "workloads" "group" "apps" "resources" "statefulsets, deployments" "operations" "UPDATE") $for) }}
  validations:
    {{- include "closeknit.workloadRules" . | nindent 4 }}
    {{- include "closeknit.mayChange" (list "spec" "key == 'replicas'" "closeknit may only scale a workload to zero, and back") | nindent 4 }}
    - expression: |-
        dyn(object).spec.replicas == 0 || dyn(object).spec.replicas == dyn(oldObject).spec.replicas
        || (dyn(oldObject).spec.replicas == 0 && dyn(oldObject).metadata.?annotations[?'closeknit.io/job-status'].orValue('')
          .contains('"replicas":' + string(dyn(object).spec.replicas) + ','))
      message: closeknit may only scale a workload to zero, and back
      reason: Forbidden
---
{{ include "closeknit.policy" (merge (dict "name" "services" "resources" "services" "operations" "CREATE, UPDATE") $for) }}
  validations:
    - expression: |-
        (request.operation == 'CREATE' ? [object] : [object, oldObject]).all(service,
          service.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'closeknit'
          && service.spec.?clusterIP.orValue('') == 'None'
          && !has(service.spec.externalIPs))
      message: closeknit may write only its own headless Services
      reason: Forbidden
---
{{ include "closeknit.policy" (merge (dict "name" "service-deletion" "resources" "services" "operations" "DELETE") $for) }}
  validations:
    - expression: "false"
      message: closeknit may not delete a Service
      reason: Forbidden
{{- if not .Values.webhook.certManager.enabled }}
---
{{ include "closeknit.policy" (merge (dict "name" "secret" "resources" "secrets" "operations" "CREATE") $for) }}
  validations:
    # Kubernetes would fill a Secret of another type with any ServiceAccount's token.
    - expression: object.metadata.name == 'closeknit-webhook-tls' && object.type == 'Opaque'
      message: closeknit may create only the Secret of its certificates
      reason: Forbidden
---
{{- $resources := "mutatingwebhookconfigurations, validatingwebhookconfigurations" }}
{{ include "closeknit.policy" (merge (dict "name" "ca-bundle" "group" "admissionregistration.k8s.io" "resources" $resources "operations" "UPDATE") $for) }}
  validations:
    - expression: |-
        size(object.?webhooks.orValue([])) == size(oldObject.?webhooks.orValue([]))
        && dyn(object).?webhooks.orValue([]).all(new, dyn(oldObject).webhooks.exists(old,
          {{ include "closeknit.sameBut" (list "new" "old" "key == 'clientConfig'") }}
          && new.clientConfig.?service == old.clientConfig.?service && new.clientConfig.?url == old.clientConfig.?url))
      message: closeknit may change only the CA bundle of its webhooks
      reason: Forbidden
{{- end }}
{{- end }}
