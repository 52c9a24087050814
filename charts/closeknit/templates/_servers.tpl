{{/* The webhook and the second scheduler are both needed to replace a lost pod, so no one node may hold all of either. */}}

{{- define "closeknit.serverClass" -}}
{{ .Values.priorityClassName | default "closeknit-server" }}
{{- end }}

{{/* "true" if labels meet all of a node selector term's requirements. Takes (list LABELS REQUIREMENTS). */}}
{{- define "closeknit.meets" -}}
{{- $labels := first . }}
{{- $meets := true }}
{{- range last . }}
{{- $exists := hasKey $labels .key }}
{{- $value := get $labels .key }}
{{- $values := .values | default list }}
{{- $in := and $exists (has $value $values) }}
{{- $isNumber := regexMatch "^[0-9]+$" $value }}
{{- $above := sub (atoi $value) (first $values | toString | atoi) }}
{{- $results := dict "In" $in "NotIn" (not $in) "Exists" $exists "DoesNotExist" (not $exists) "Gt" (and $isNumber (gt $above 0)) "Lt" (and $isNumber (lt $above 0)) }}
{{- $meets = and $meets (get $results .operator) }}
{{- end }}
{{- if $meets }}true{{ end }}
{{- end }}

{{/* "true" if the servers may run on a node. Takes (list $ TERMS NODE). */}}
{{- define "closeknit.takesServers" -}}
{{- $values := (first .).Values }}
{{- $node := last . }}
{{- $labels := $node.metadata.labels | default dict }}
{{- $spec := $node.spec | default dict }}
{{- $takes := false }}
{{- range index . 1 }}
{{- $byName := include "closeknit.meets" (list (dict "metadata.name" $node.metadata.name) .matchFields) }}
{{- $takes = or $takes (and $byName (include "closeknit.meets" (list $labels .matchExpressions))) }}
{{- end }}
{{- $takes = and $takes (not $spec.unschedulable) }}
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
{{- $terms := include "closeknit.serverTerms" . | fromJsonArray }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if include "closeknit.takesServers" (list $ $terms .) }}{{ $count = add1 $count }}{{ end }}
{{- end }}
{{- /* Kept in the root context, so that one render lists the nodes once. */}}
{{- $_ := set . "serverNodes" $count }}
{{- end }}
{{- .serverNodes }}
{{- end }}

{{/* The pod-level fields of a server's Deployment. Takes (list $ COMPONENT). */}}
{{- define "closeknit.serverPod" -}}
{{- $root := first . }}
{{- $placement := pick $root.Values "nodeSelector" "tolerations" }}
{{- $_ := set $placement "priorityClassName" (include "closeknit.serverClass" $root) }}
{{- $_ := set $placement "affinity" (include "closeknit.serverAffinity" $root | fromJson) }}
{{- include "closeknit.pod" (list $root $placement) }}
topologySpreadConstraints: {{- include "closeknit.serverSpread" . | nindent 2 }}
{{- end }}

{{/* The user's constraints, and the chart's unless one of those is for nodes too. Takes (list $ COMPONENT). */}}
{{- define "closeknit.serverSpread" -}}
{{- $root := first . }}
{{- /* Counting the old pods in a rollout could leave the new ones together. */}}
{{- $replicas := dict "labelSelector" (dict "matchLabels" (include "closeknit.selector" . | fromYaml)) "matchLabelKeys" (list "pod-template-hash") }}
{{- /*
Unlike anti-affinity, a spread lets the replicas share the only node that there is.
Ignore makes a replica wait for a drained or lost node, since nothing would move it back from its sibling's.
With too few nodes it would wait for ever for one that is tainted for good, such as the control plane's.
*/}}
{{- $nodeEach := ge (include "closeknit.serverNodes" $root | int) (int (get $root.Values (last .)).replicas) }}
{{- $own := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "DoNotSchedule" "nodeTaintsPolicy" (ternary "Ignore" "Honor" $nodeEach) }}
{{- $kept := list (merge $own $replicas) }}
{{- $given := list }}
{{- range $root.Values.topologySpreadConstraints }}
{{- if eq .topologyKey $own.topologyKey }}{{ $kept = list }}{{ end }}
{{- $given = append $given (hasKey . "labelSelector" | ternary . (merge (deepCopy .) $replicas)) }}
{{- end }}
{{- concat $kept $given | toYaml }}
{{- end }}

{{/* The user's affinity together with the chart's, as JSON. */}}
{{- define "closeknit.serverAffinity" -}}
{{- $affinity := include "closeknit.withoutNulls" .Values.affinity | fromJson }}
{{- $preferred := ($affinity.nodeAffinity).preferredDuringSchedulingIgnoredDuringExecution | default list }}
{{- $_ := set $affinity "nodeAffinity" (dict
  "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (include "closeknit.serverTerms" . | fromJsonArray))
  "preferredDuringSchedulingIgnoredDuringExecution" (concat (include "closeknit.cloudFirst" . | fromYamlArray) $preferred)) }}
{{- toJson $affinity }}
{{- end }}

{{/* The required node selector terms, as JSON. The spread would otherwise force a replica onto a Windows node. */}}
{{- define "closeknit.serverTerms" -}}
{{- $notWindows := dict "key" "kubernetes.io/os" "operator" "NotIn" "values" (list "windows") }}
{{- $terms := list }}
{{- range (((.Values.affinity).nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) }}
{{- $terms = append $terms (set (deepCopy .) "matchExpressions" (append (.matchExpressions | default list) $notWindows)) }}
{{- end }}
{{- toJson $terms }}
{{- end }}

{{/* Scores are scaled to the best node's, so the last term counts in full where no node has a cloud label. */}}
{{- define "closeknit.cloudFirst" -}}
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
