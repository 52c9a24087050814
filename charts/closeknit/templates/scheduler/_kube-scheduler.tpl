{{/*
The upstream release that stands for the cluster's version. That is the same one without a provider's suffix, unless:
- the version has no patch number;
- its patch number is 100 or more, as in AKS's long-term versions, which upstream never released;
- it is before 1.30.5 or is 1.31.0, whose schedulers overwrite a victim's status and can then fail to preempt it.
*/}}
{{- define "closeknit.upstreamVersion" -}}
{{- $given := regexFind "[0-9]+\\.[0-9]+(\\.[0-9]+)?" .Capabilities.KubeVersion.Version }}
{{- $version := semver $given }}
{{- $minor := printf "%d.%d" $version.Major $version.Minor }}
{{- $patch := $version.Patch }}
{{- if or (eq $given $minor) (semverCompare (printf ">=%s.100 || <1.30.5 || 1.31.0" $minor) $given) }}
{{- $newestKnown := dict "1.30" 14 "1.31" 14 "1.32" 13 "1.33" 11 "1.34" 10 "1.35" 7 "1.36" 4 }}
{{- $patch = get $newestKnown $minor | default 0 }}
{{- end -}}
v{{ $minor }}.{{ $patch }}
{{- end }}

{{/* The second scheduler's minor version, such as 1.34. A tag that names none is taken to have the cluster's. */}}
{{- define "closeknit.schedulerMinor" -}}
{{- $named := regexFind "^v?1\\.[0-9]+" (.Values.scheduler.image.tag | default "") }}
{{- $named | default (include "closeknit.upstreamVersion" .) | regexFind "1\\.[0-9]+" }}
{{- end }}

{{/* The same as `closeknit scheduler-config` prints. */}}
{{- define "closeknit.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: closeknit-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
clientConnection:
  qps: 500
  burst: 1000
profiles:
  - schedulerName: closeknit
    percentageOfNodesToScore: 100
    pluginConfig:
      - name: DefaultPreemption
        args:
          minCandidateNodesPercentage: 100
extenders:
  - urlPrefix: http://127.0.0.1:{{ .Values.scheduler.port }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 125
    nodeCacheCapable: true
    ignorable: false
    httpTimeout: 5s
{{- end }}

{{/*
The second scheduler's --feature-gates. The user's win over these of the chart's:
- With SchedulerAsyncPreemption, a pod can stall after its victims have gone. A version after 1.37 may lock that gate,
  and would then not start with the flag.
- Without the cluster's DRA gates, it binds pods whose claims are not allocated, or sees no devices. The API server
  gives system:kube-scheduler the rights for each only when it has that gate itself.
*/}}
{{- define "closeknit.featureGates" -}}
{{- $minor := include "closeknit.schedulerMinor" . }}
{{- $gates := dict }}
{{- if semverCompare ">=1.33.0 <1.38.0" $minor }}{{ $_ := set $gates "SchedulerAsyncPreemption" false }}{{ end }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "system:kube-scheduler").rules }}
{{- if has "resourceclaims" (.resources | default list) }}
{{- if and (has $minor (list "1.32" "1.33")) ($.Capabilities.APIVersions.Has "resource.k8s.io/v1beta1") }}
{{- $_ := set $gates "DynamicResourceAllocation" true }}
{{- else if and (has $minor (list "1.34" "1.35")) (has "create" .verbs) }}
{{- $_ := set $gates "DRAExtendedResource" true }}
{{- end }}
{{- end }}
{{- end }}
{{- $settings := list }}
{{- range $gate, $on := mergeOverwrite $gates (include "closeknit.withoutNulls" .Values.scheduler.featureGates | fromJson) }}
{{- $settings = append $settings (printf "%s=%t" $gate $on) }}
{{- end }}
{{- join "," $settings }}
{{- end }}

{{/* The second scheduler's arguments. */}}
{{- define "closeknit.schedulerArgs" -}}
- --config=/etc/kube-scheduler/config.yaml
- --bind-address=$(POD_IP)
{{- with include "closeknit.featureGates" . }}
- --feature-gates={{ . }}
{{- end }}
{{- range .Values.scheduler.extraArgs }}
{{- $flag := regexFind "^[^=]*" . | replace "_" "-" }}
{{- if eq $flag "--feature-gates" }}
{{- fail "scheduler.extraArgs cannot hold --feature-gates: use scheduler.featureGates, as in --set scheduler.featureGates.NAME=true" }}
{{- else if has $flag (list "--config" "--bind-address" "--secure-port") }}
{{- fail (printf "scheduler.extraArgs cannot hold %s, on which the extender or the probes depend" $flag) }}
{{- end }}
{{- /* The kubelet would expand $(NAME). */}}
- {{ replace "$" "$$" . | toJson }}
{{- end }}
{{- end }}
