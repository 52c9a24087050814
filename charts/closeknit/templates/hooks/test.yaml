{{- if .Values.webhook.enabled }}
# It succeeds only if the API server reaches the webhook, and closeknit's scheduler places the pods.
apiVersion: batch/v1
kind: Job
metadata:
  name: closeknit-test
  namespace: {{ .Values.test.namespace | quote }}
  labels: {{- include "closeknit.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  activeDeadlineSeconds: 240 # within Helm's timeout
  ttlSecondsAfterFinished: 3600 # uninstall does not remove a test that failed
  template:
    metadata:
      {{- include "closeknit.podMetadata" (list . "closeknit.io/job: closeknit-test" "") | nindent 6 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "closeknit.pod" (list . (include "closeknit.hookPlacement" . | fromJson)) | nindent 6 }}
      containers:
        - name: test
          {{- include "closeknit.image" . | nindent 10 }}
          command:
            - python3
            - -c
            - |
              import json, os, sys
              config = os.environ.get("TF_CONFIG") or sys.exit("no TF_CONFIG: the webhook did not see this pod")
              print(config)
              sys.exit(len(json.loads(config)["cluster"]["worker"]) != 2)
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          {{- include "closeknit.containerSecurity" . | nindent 10 }}
{{- end }}
