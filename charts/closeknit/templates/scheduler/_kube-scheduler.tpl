{{/* The cluster's version without a provider's suffix, which upstream images do not have. */}}
{{- define "closeknit.kubernetesVersion" -}}
{{- $version := regexFind "[0-9]+\\.[0-9]+(\\.[0-9]+)?" .Capabilities.KubeVersion.Version | semver -}}
v{{ $version.Major }}.{{ $version.Minor }}.{{ $version.Patch }}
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
