{{/*
Keeps other schedulers from allocating the DRA devices that a guard pod lists. They try such a pod again after their
backoff. With no guard pod the policy has no parameter, and is not evaluated.
The parameter must be of a kind that the API server watches anyway, as it does Pods. For other built-in kinds it stops
watching when the binding is deleted, and does not start again after a reinstall.
*/}}
{{- if include "closeknit.hasDevicePolicy" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: closeknit-guarded-devices
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
spec:
  policyName: closeknit-guarded-devices
  validationActions: [Deny]
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    selector:
      matchExpressions: [{key: guard.closeknit.io/devices, operator: Exists}]
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: closeknit-guarded-devices
  labels: {{- include "closeknit.labels" (list . "scheduler") | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions:
    - name: allocated-by-another-scheduler
      expression: |-
        request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:closeknit-scheduler'
        && object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
  variables:
    - name: guarded
      expression: params.metadata.annotations['guard.closeknit.io/devices'].split(' ')
  validations:
    - expression: |-
        object.status.allocation.?devices.?results.orValue([]).all(result,
          result.?adminAccess.orValue(false) || !(result.driver + '/' + result.pool + '/' + result.device in variables.guarded))
      messageExpression: |-
        'guard pod ' + params.metadata.namespace + '/' + params.metadata.name + ' keeps this device on node '
        + params.spec.nodeName + ' for a pod that closeknit expects there'
      reason: Forbidden
{{- end }}
