{{/*
RBAC cannot limit a write to some fields or to the writer's own node, so admission policies do.
Each policy matches one of closeknit's ServiceAccounts, and so cannot refuse anyone else.
*/}}

{{/*
A binding, then the head of its policy, which the caller ends with validations.
`unless` is CEL for writes that are allowed without them. That suits a frequent write: the API server converts the
object four times for a policy that matches, and once for one that does not.
*/}}
{{- define "closeknit.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-{{ .component }}-{{ .name }}
  labels: {{- include "closeknit.labels" (list .root .component) | nindent 4 }}
spec:
  policyName: closeknit-{{ .component }}-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-{{ .component }}-{{ .name }}
  labels: {{- include "closeknit.labels" (list .root .component) | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ .group | default "" | quote }}]
        apiVersions: ["*"]
        resources: [{{ .resources }}]
        operations: [{{ .operations }}]
  matchConditions:
    - name: written-by-closeknit
      expression: |-
        request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:closeknit-{{ .component }}'
        {{- with .unless }}
        && !({{ . }})
        {{- end }}
{{- end }}

{{/* CEL: two maps differ at most in some keys. Takes (list NEW OLD MAY_DIFFER), the last being a test of `key`. */}}
{{- define "closeknit.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 -}}
{{ $new }}.all(key, {{ last . }} || (key in {{ $old }} && {{ $new }}[key] == {{ $old }}[key])) && {{ $old }}.all(key, {{ last . }} || key in {{ $new }})
{{- end }}

{{/* CEL: one field of the object changes only in some keys. Takes (list FIELD MAY_DIFFER). */}}
{{- define "closeknit.changesOnly" -}}
{{- $path := replace "." ".?" (first .) }}
{{- $new := printf "dyn(dyn(object).?%s.orValue({}))" $path }}
{{- $old := printf "dyn(dyn(oldObject).?%s.orValue({}))" $path -}}
{{ include "closeknit.sameBut" (list $new $old (last .)) }}
{{- end }}

{{/* The same as a validation. Takes (list FIELD MAY_DIFFER MESSAGE). */}}
{{- define "closeknit.mayChange" -}}
- expression: {{ include "closeknit.changesOnly" (initial .) | quote }}
  message: {{ last . | quote }}
  reason: Forbidden
{{- end }}

{{/* The rules for users' pods. Takes (list STATUS_FIELDS ANNOTATIONS CONDITIONS): those that this account alone writes. */}}
{{- define "closeknit.podRules" -}}
{{- $shared := "['closeknit.io/own-containers', 'closeknit.io/task', 'closeknit.io/cluster-digest', 'closeknit.io/tf-config', 'closeknit.io/pod-count', 'closeknit.io/routed', 'closeknit.io/retry', 'closeknit.io/planned-node', 'closeknit.io/backup-node', 'closeknit.io/replacement-node']" }}
{{- $own := printf "(key in %s + %s || key.startsWith('closeknit.io/value.'))" $shared (toJson (index . 1)) }}
{{- $others := printf "orValue([]).filter(c, !c.type.startsWith('closeknit.io/') && !(c.type in %s))" (toJson (last .)) -}}
variables:
  - name: hasOptedIn
    expression: |-
      'closeknit.io/job' in dyn(oldObject).metadata.?labels.orValue({}) || dyn(oldObject).spec.schedulerName == 'closeknit'
  - name: newConditions
    expression: dyn(object).?status.?conditions.{{ $others }}
  - name: oldConditions
    expression: dyn(oldObject).?status.?conditions.{{ $others }}
validations:
  {{- include "closeknit.mayChange" (list "metadata" "key in ['annotations', 'finalizers', 'generation', 'managedFields']" "closeknit may not change a pod's labels, owners or finalizers") | nindent 2 }}
  # Without the Job controller's finalizer, a pod that closeknit stops is not counted as a failure.
  {{- $kept := "metadata.?finalizers.orValue([]).filter(name, name != 'batch.kubernetes.io/job-tracking' || !variables.hasOptedIn)" }}
  - expression: dyn(object).{{ $kept }} == dyn(oldObject).{{ $kept }}
    message: closeknit may not change a pod's labels, owners or finalizers
    reason: Forbidden
  {{- include "closeknit.mayChange" (list "metadata.annotations" $own "closeknit may change only its own annotations") | nindent 2 }}
  {{- include "closeknit.mayChange" (list "spec" "key == 'schedulingGates'" "closeknit may not change a pod's spec") | nindent 2 }}
  {{- include "closeknit.mayChange" (list "status" (printf "key in %s" (toJson (prepend (first .) "conditions"))) "closeknit may not change this part of a pod's status") | nindent 2 }}
  - expression: |-
      dyn(oldObject).spec.?schedulingGates.orValue([]).all(gate,
        gate.name == 'closeknit.io/job-incomplete' || gate in dyn(object).spec.?schedulingGates.orValue([]))
    message: closeknit may remove only its own scheduling gate
    reason: Forbidden
  - expression: |-
      size(variables.newConditions) == size(variables.oldConditions)
      && variables.oldConditions.all(c, c in variables.newConditions)
    message: closeknit may change only its own conditions
    reason: Forbidden
{{- end }}

{{/* CEL: a pod, or a template, asks for its job to be restarted or ended as a group, or has a framework that may. */}}
{{- define "closeknit.restartsOrEnds" -}}
{{- $annotations := printf "dyn(%s.?metadata.?annotations.orValue({}))" . -}}
{{- $framework := printf "string(%s[?'closeknit.io/framework'].orValue('tensorflow')).trim().lowerAscii()" $annotations -}}
{{- $default := printf "%s in ['tensorflow', 'none'] ? 'task' : 'job'" $framework -}}
('closeknit.io/ends-with' in {{ $annotations }} || string({{ $annotations }}[?'closeknit.io/restart'].orValue({{ $default }})).trim().lowerAscii() == 'job')
{{- end }}

{{/* The validations for users' workloads. */}}
{{- define "closeknit.workloadRules" -}}
- expression: |-
    'closeknit.io/job' in dyn(oldObject).spec.template.?metadata.?labels.orValue({})
    && (
      {{ include "closeknit.restartsOrEnds" "dyn(oldObject).spec.template" }}
      {{- /* A CronJob's Job is ended if the rest of its run was skipped. */}}
      || (request.resource.resource == 'jobs' && 'batch.kubernetes.io/cronjob-scheduled-timestamp' in dyn(oldObject).metadata.?annotations.orValue({}))
      || (
        {{ include "closeknit.changesOnly" (list "metadata.annotations" "key == 'closeknit.io/quota-wait'") }}
        && dyn(object).spec == dyn(oldObject).spec && dyn(object).?status == dyn(oldObject).?status
      )
    )
  message: closeknit may write only to the workloads of a job that it restarts or ends, or note a job's wait for quota
  reason: Forbidden
{{ include "closeknit.mayChange" (list "metadata" "key in ['annotations', 'generation', 'managedFields']" "closeknit may not change a workload's labels, owners or finalizers") }}
{{ include "closeknit.mayChange" (list "metadata.annotations" "key in ['closeknit.io/job-status', 'closeknit.io/quota-wait']" "closeknit may change only its own annotations") }}
{{- end }}
