{{- if and .Values.admissionPolicies.enabled .Values.scheduler.enabled }}
{{- $for := dict "root" . "component" "scheduler" }}
{{- $fields := list "nominatedNodeName" }}
{{- $conditions := list }}
{{- if eq .Values.scheduler.mode "second" }}
{{- /* What kube-scheduler writes: it shares the extender's ServiceAccount. */}}
{{- $fields = concat $fields (list "extendedResourceClaimStatus" "nodeAllocatableResourceClaimStatuses") }}
{{- $conditions = list "PodScheduled" "DisruptionTarget" }}
{{- end }}
{{- $allowed := include "closeknit.changesOnly" (list "status" "key == 'nominatedNodeName'") }}
{{- if and (eq .Values.scheduler.mode "second") (semverCompare "<1.32.0" (include "closeknit.schedulerMinor" .)) }}
{{- /* Early 1.30 and 1.31 give a victim the status of its pending preemptor, just before they delete it. */}}
{{- $victim := join " && " (list
  "dyn(object).status.?phase.orValue('') == 'Pending' && !has(dyn(object).status.podIP)"
  "dyn(object).status.?conditions.orValue([]).exists(c, c.type == 'DisruptionTarget')"
  "dyn(object).status.conditions.all(c, c.type in ['PodScheduled', 'DisruptionTarget'] || c.type.startsWith('closeknit.io/'))") }}
{{- $allowed = printf "((%s) || (%s))" $allowed $victim }}
{{- end }}
{{- $statusOnly := join " && " (list
  "request.?subResource.orValue('') == 'status'"
  $allowed
  (include "closeknit.changesOnly" (list "metadata" "key == 'managedFields'"))) }}
{{ include "closeknit.policy" (merge (dict "name" "pods" "resources" "pods, pods/status" "operations" "UPDATE" "unless" $statusOnly) $for) }}
  {{- include "closeknit.podRules" (list $fields (list "closeknit.io/untracked" "closeknit.io/peer-evicted") $conditions) | nindent 2 }}
---
{{- $plain := "!has(object.metadata.annotations) && !has(object.metadata.labels)" }}
{{ include "closeknit.policy" (merge (dict "name" "bindings" "resources" "bindings, pods/binding" "operations" "CREATE" "unless" $plain) $for) }}
  validations:
    # A Binding's metadata is copied to the pod. The API server itself may add the node's zone and region.
    - expression: |-
        !has(object.metadata.annotations)
        && object.metadata.?labels.orValue({}).all(key, key.matches('^topology[.](kubernetes|k8s)[.]io/'))
      message: closeknit may not label or annotate a pod by binding it
      reason: Forbidden
---
{{- if ne .Values.scheduler.mode "second" }}
{{- /* The second kube-scheduler shares the ServiceAccount, and may preempt any pod. */}}
{{- $own := printf "request.namespace == '%s'" .Release.Namespace }}
{{ include "closeknit.policy" (merge (dict "name" "deletions" "resources" "pods" "operations" "DELETE" "unless" $own) $for) }}
  validations:
    - expression: |-
        'closeknit.io/failover-after' in oldObject.metadata.?annotations.orValue({})
      message: closeknit may delete only a pod that fails over
      reason: Forbidden
---
{{- end }}
{{ include "closeknit.policy" (merge (dict "name" "own-pods" "resources" "pods" "operations" "CREATE") $for) }}
  validations:
    - expression: |-
        object.spec.serviceAccountName == 'default'
        && object.spec.?volumes.orValue([]).all(volume,
          !has(volume.secret) && volume.?projected.?sources.orValue([]).all(source, !has(source.secret)))
        && (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
          container.?envFrom.orValue([]).all(source, !has(source.secretRef))
          && container.?env.orValue([]).all(entry, !entry.?valueFrom.?secretKeyRef.hasValue()))
      message: a placeholder pod or a guard pod may use no Secret, and only the default ServiceAccount
      reason: Forbidden
{{- end }}
