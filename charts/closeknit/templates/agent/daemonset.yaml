{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $provider := $agent.provider | default "" }}
{{- if ne (eq $provider "file") (not (empty $agent.topologyFile)) }}
{{- fail "agent.topologyFile and agent.provider=file go together: set both or neither" }}
{{- end }}
{{- if and $agent.metadataUrl (ne $provider "gce") }}
{{- fail "agent.metadataUrl needs agent.provider=gce" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "closeknit.metadata" (list . "agent" "closeknit-agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "closeknit.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    # Labels and measurements outlast an agent, so a large cluster need not roll one node at a time.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      {{- include "closeknit.podMetadata" (list . (include "closeknit.labels" (list . "agent")) "") | nindent 6 }}
    spec:
      serviceAccountName: closeknit-agent
      {{- if eq $provider "gce" }}
      # GKE hides the instance's metadata from the pod network. Elsewhere that network is the one to measure.
      hostNetwork: true
      {{- end }}
      {{- $placement := dict "nodeSelector" $agent.nodeSelector "affinity" $agent.affinity "tolerations" (list (dict "operator" "Exists")) "priorityClassName" (.Values.priorityClassName | default "closeknit-agent") }}
      {{- include "closeknit.pod" (list . $placement) | nindent 6 }}
      containers:
        - name: agent
          {{- include "closeknit.image" . | nindent 10 }}
          args:
            - agent
            - --listen=[$(POD_IP)]:9723
            {{- with $provider }}
            - --provider={{ . }}
            {{- end }}
            {{- with $agent.metadataUrl }}
            - {{ printf "--metadata-url=%s" . | quote }}
            {{- end }}
            {{- with $agent.topologyFile }}
            - {{ printf "--topology-file=/etc/closeknit/%s" (base .) | quote }}
            {{- end }}
          env:
            {{- include "closeknit.serverEnv" . | nindent 12 }}
            - name: CLOSEKNIT_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: status, containerPort: 9723}
            - {name: probes, containerPort: 9723, protocol: UDP}
          {{- include "closeknit.probes" (list 9723 "HTTP") | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          {{- include "closeknit.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $agent.topologyFile }}
            - {name: topology, mountPath: /etc/closeknit, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $agent.topologyFile }}
        # The directory, because a mounted file would not follow a replacement.
        - {name: topology, hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
