{{/*
In a namespace that webhook.namespaceSelector leaves out, an opted-in pod would go to the default scheduler in silence.
These policies refuse a pod whose hard rule nobody would enforce, and warn whoever applies an opted-in workload.
They call no webhook, and match nothing that has not opted in.
*/}}
{{- $rules := include "closeknit.namespaceRules" . | fromJsonArray }}
{{- if and .Values.webhook.enabled $rules }}
{{- $labels := "namespaceObject.metadata.labels" }}
{{- $tests := list }}
{{- range $rules }}
{{- $test := printf "%s in %s" (toJson .key) $labels }}
{{- if .values }}{{ $test = printf "%s && %s[%s] in %s" $test $labels (toJson .key) (toJson .values) }}{{ end }}
{{- $tests = append $tests (printf (has .operator (list "In" "Exists") | ternary "(%s)" "!(%s)") $test) }}
{{- end }}

{{- $hardRule := `['closeknit.io/within', 'closeknit.io/group-within', 'closeknit.io/max-delay'].exists(key, key in object.metadata.?annotations.orValue({}))
|| object.metadata.?annotations[?'closeknit.io/all-or-nothing'].orValue('').trim().lowerAscii() == 'true'
|| (object.spec.schedulerName == 'closeknit' && object.metadata.?labels.orValue({}).exists(key, key.startsWith('delay_')))` }}
{{- $optedIn := `'closeknit.io/job' in pod.?metadata.?labels.orValue({}) || 'closeknit.io/max-delay' in pod.?metadata.?annotations.orValue({}) || pod.?spec.?schedulerName.orValue('') == 'closeknit'` }}
{{- $pods := dict "" (list "pods") }}
{{- $refusal := dict "name" "hard-rules" "action" "Deny" "resources" $pods "loss" "this pod's placement rules cannot be enforced" }}
{{- $_ := set $refusal "match" (printf "[dyn(object)].exists(pod, %s) && (%s)" $optedIn $hardRule) }}
{{- $workloads := merge (dict "apps" (list "statefulsets" "deployments" "daemonsets") "batch" (list "jobs" "cronjobs")) $pods }}
{{- $warning := dict "name" "warning" "action" "Warn" "resources" $workloads "loss" "pods get no variables and no gang scheduling, and those with placement rules are refused" }}
{{- $_ := set $warning "match" (printf "[dyn(object), dyn(object).?spec.?template.orValue({}), dyn(object).?spec.?jobTemplate.?spec.?template.orValue({})].exists(pod, %s)" $optedIn) }}

{{- range list $refusal $warning }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-left-out-{{ .name }}
  labels: {{- include "closeknit.labels" (list $ "webhook") | nindent 4 }}
spec:
  policyName: closeknit-left-out-{{ .name }}
  validationActions: [{{ .action }}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-left-out-{{ .name }}
  labels: {{- include "closeknit.labels" (list $ "webhook") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{{ include "closeknit.safeExclusions" $ }}]
    resourceRules:
      {{- range $group, $resources := .resources }}
      - {operations: [CREATE], apiGroups: [{{ quote $group }}], apiVersions: [v1], resources: {{ toJson $resources }}}
      {{- end }}
  matchConditions:
    - name: opted-in
      expression: {{ quote .match }}
  validations:
    - expression: {{ join " && " $tests | quote }}
      message: closeknit's webhook.namespaceSelector leaves this namespace out, so {{ .loss }}
      reason: Forbidden
{{- end }}
{{- end }}
