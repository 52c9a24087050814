{{/* The webhook and the second scheduler are both needed to replace a lost pod, so no one node may hold all of either. */}}

{{- define "closeknit.serverClass" -}}
{{ .Values.priorityClassName | default "closeknit-server" }}
{{- end }}

{{/* "true" if the servers may run on a node. Takes (list $ NODE). */}}
{{- define "closeknit.takesServers" -}}
{{- $values := (first .).Values }}
{{- $node := last . }}
{{- $labels := $node.metadata.labels | default dict }}
{{- $spec := $node.spec | default dict }}
{{- $takes := and (not $spec.unschedulable) (ne (get $labels "kubernetes.io/os") "windows") }}
{{- range $key, $value := $values.nodeSelector }}
{{- $takes = and $takes (hasKey $labels $key) (eq (get $labels $key) $value) }}
{{- end }}
{{- range $taint := $spec.taints }}
{{- $tolerated := eq $taint.effect "PreferNoSchedule" }}
{{- range $values.tolerations }}
{{- $named := and (has (get . "key") (list "" $taint.key)) (has (get . "effect") (list "" $taint.effect)) }}
{{- $valued := or (eq (get . "operator") "Exists") (eq (get . "value") (get $taint "value")) }}
{{- $tolerated = or $tolerated (and $named $valued) }}
{{- end }}
{{- $takes = and $takes $tolerated }}
{{- end }}
{{- if $takes }}true{{ end }}
{{- end }}

{{/* How many nodes the servers may run on now. It is 0 under `helm template`, which sees no cluster. */}}
{{- define "closeknit.serverNodes" -}}
{{- if not (hasKey . "serverNodes") }}
{{- $count := 0 }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if include "closeknit.takesServers" (list $ .) }}{{ $count = add1 $count }}{{ end }}
{{- end }}
{{- /* Kept in the root context, so that one render lists the nodes once. */}}
{{- $_ := set . "serverNodes" $count }}
{{- end }}
{{- .serverNodes }}
{{- end }}

{{/* The pod-level fields of a server's Deployment. Takes (list $ COMPONENT). */}}
{{- define "closeknit.serverPod" -}}
{{- $root := first . }}
{{- $placement := set (pick $root.Values "nodeSelector" "tolerations") "priorityClassName" (include "closeknit.serverClass" $root) }}
{{- $nodeEach := ge (include "closeknit.serverNodes" $root | int) (int (get $root.Values (last .)).replicas) }}
{{- include "closeknit.pod" (list $root $placement) }}
# Unlike anti-affinity, this lets the replicas share the only node that there is.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    labelSelector:
      matchLabels: {{- include "closeknit.selector" . | nindent 8 }}
    # Counting the old pods in a rollout could leave the new ones together.
    matchLabelKeys: [pod-template-hash]
    # Ignore makes a replica wait for a drained or lost node, since nothing would move it back from its sibling's.
    # With too few nodes it would wait for ever for one that is tainted for good, such as the control plane's.
    nodeTaintsPolicy: {{ ternary "Ignore" "Honor" $nodeEach }}
affinity:
  nodeAffinity:
    # The spread would otherwise force a replica onto a node that cannot run the image.
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/os, operator: NotIn, values: [windows]}]
    # Scores are scaled to the best node's, so the last term counts in full where no node has a cloud label.
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{key: kubernetes.io/role, operator: In, values: [cloud]}]
      - weight: 100
        preference:
          matchExpressions: [{key: node-role.kubernetes.io/cloud, operator: Exists}]
      - weight: 10
        preference:
          matchExpressions:
            - {key: kubernetes.io/role, operator: NotIn, values: [edge]}
            - {key: node-role.kubernetes.io/edge, operator: DoesNotExist} # KubeEdge
            - {key: openyurt.io/is-edge-worker, operator: NotIn, values: ["true"]} # OpenYurt
{{- end }}
