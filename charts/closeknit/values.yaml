# No image is published: run `make image`, push the result, and name it here.
image:
  repository: closeknit
  tag: "" # empty: the chart's appVersion
  digest: "" # sha256:...; it wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: [] # e.g. [{name: registry-login}]

# Where the webhook and the second scheduler run.
nodeSelector: {}
tolerations: []
# Both are added to the chart's own. A constraint with no labelSelector counts the replicas of each server.
affinity: {}
topologySpreadConstraints: []
# For all of closeknit's servers, e.g. system-cluster-critical. Empty: classes of the chart's own.
priorityClassName: ""

# For every pod that the chart or the extender makes.
podLabels: {}
podAnnotations: {}
# Merged into defaults that meet the restricted Pod Security level. null removes a field, e.g. {runAsUser: null}.
podSecurityContext: {}
containerSecurityContext: {}

logLevel: info # debug, info, warning or error

# Ends the tasks' addresses, e.g. cluster.local. Empty: they end in ".svc".
clusterDomain: ""
# Node label keys of the topology, coarse to fine. Empty: found from the well-known labels.
levels: []
# Round-trip times in ms, as a CSV matrix: --set-file delays=delays.csv
delays: ""
# Other values of schedulerName that mean closeknit, e.g. [custom-scheduler].
schedulerAliases: []
# Keep opted-in pods that have no delay bound to the cloud nodes, and not just prefer those.
cloudOnly: false

backup:
  # Seconds from a node's being marked down to the replacement of its pods that have a live backup, and of its tasks
  # with restart: job. Kubernetes' own default is 300. A pod's own toleration of a failed node comes first.
  failoverAfter: 20
  # The most backup room that one namespace's pods may take, e.g. {cpu: "8", memory: 32Gi}. Empty: no cap.
  capPerNamespace: {}
  pauseImage: registry.k8s.io/pause:3.10 # may end in @sha256:...

# No resources below have limits: the caches grow with the cluster, and a CPU limit makes a burst of pods time out.
webhook:
  enabled: true
  replicas: 2
  # The namespaces that may use closeknit, as a label selector. kube-system and closeknit's own are always left out.
  namespaceSelector: {}
  # For a control plane that cannot reach the pod network. Each replica then needs a node of its own.
  hostNetwork: false
  port: 0 # 0: 10250, or 9724 on the host's network
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # Take the certificate from cert-manager. Otherwise the webhook makes and renews its own.
  certManager:
    enabled: false
    issuerRef: {} # e.g. {kind: ClusterIssuer, name: internal}; empty: a CA of the chart's own

scheduler:
  enabled: true
  # second:  a kube-scheduler of closeknit's own, with the extender beside it.
  # default: only the extender, on the control-plane nodes, for the cluster's own kube-scheduler.
  mode: second
  # The extender's port on 127.0.0.1. In mode default, its probes and metrics take the next port on the node's address.
  port: 8888
  # Seconds for which a partly bound job may lack capacity before it releases its nodes.
  giveBackAfter: 300
  # Move delay-bound pods to make way for another that has none within its bounds.
  allowMoves: false
  # Evict pods of lower priority for a job or pod that closeknit schedules. Failover and moves do not depend on it.
  preemption: true
  extenderResources:
    requests: {cpu: 200m, memory: 384Mi}

  # Mode second only.
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: "" # empty: the cluster's version
    digest: ""
  featureGates: {} # e.g. {GenericWorkload: true}; `closeknit doctor` names those that are missing
  extraArgs: [] # e.g. [--v=4]
  resources:
    requests: {cpu: 100m, memory: 128Mi}

  # Mode default only. It must cover every node that runs kube-scheduler.
  controlPlane:
    nodeSelector:
      node-role.kubernetes.io/control-plane: ""
    tolerations:
      - operator: Exists

# Measures round trips between nodes. With a provider, it also labels each node with its place in the network.
agent:
  enabled: false
  provider: "" # gce or file; empty: no labels
  metadataUrl: "" # gce only; empty: the metadata server's usual address
  topologyFile: "" # file only; a path on each node
  nodeSelector: {}
  affinity: {}
  resources:
    requests: {cpu: 10m, memory: 80Mi}

# ValidatingAdmissionPolicies that hold closeknit's ServiceAccounts to its own fields, and each agent to its own node.
# One more keeps other schedulers off DRA devices that are changing hands.
admissionPolicies:
  enabled: true

# The ClusterRole closeknit-viewer, for `explain`, `queue` and `plan --live`. It lists the pods of all namespaces.
viewer:
  enabled: false
  subjects: [] # e.g. [{kind: Group, name: developers}]

# The lists hold NetworkPolicy peers, e.g. [{ipBlock: {cidr: 10.0.0.0/28}}]. Empty: anyone.
networkPolicy:
  enabled: false
  apiServer: [] # where its calls come from, and where it is reached
  metrics: [] # who may scrape

# A ServiceMonitor and alerts, for the Prometheus operator.
monitoring:
  enabled: false
  alerts: true
  labels: {} # those that your Prometheus selects by, e.g. {release: prometheus}

# After an uninstall, a Job frees the pods that were still waiting for closeknit.
cleanup:
  enabled: true

test:
  # Where `helm test` runs its job. The webhook skips closeknit's own namespace, so it has to be another.
  namespace: default
