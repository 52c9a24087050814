{{- if and .Values.admissionPolicies.enabled .Values.webhook.enabled }}
{{- $for := dict "root" . "component" "webhook" }}
{{ include "closeknit.policy" (merge (dict "name" "pods" "resources" "pods, pods/status" "operations" "UPDATE") $for) }}
  {{- include "closeknit.podRules" (list list list) | nindent 2 }}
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
