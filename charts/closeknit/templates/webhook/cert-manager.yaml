{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" "closeknit-ca" }}
# A self-signed serving certificate would be its own CA, and each renewal would race that CA's injection.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: closeknit-ca
  duration: 87600h
  secretName: closeknit-ca
  # With the same key, a renewed CA still verifies the certificates that are being served.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: closeknit-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-ca") | nindent 2 }}
spec:
  ca: {secretName: closeknit-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "closeknit.metadata" (list . "webhook" "closeknit-webhook") | nindent 2 }}
spec:
  dnsNames: [closeknit-webhook.{{ .Release.Namespace }}.svc]
  secretName: {{ include "closeknit.tlsSecret" . }}
  privateKey: {rotationPolicy: Always}
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- end }}
