"""Every label, annotation and name that closeknit reads or writes. All of them are released interface."""

PREFIX = "closeknit.io/"
SCHEDULER = "closeknit"
NAME = "closeknit"  # of the webhook configurations, and the usual one of the namespace
LEASE = "closeknit-extender"  # says which extender acts
OWN_PODS = "app.kubernetes.io/name=closeknit"  # selects the pods that the chart runs

# Set by users.
JOB = PREFIX + "job"
RUN = PREFIX + "run"
FRAMEWORK = PREFIX + "framework"
ROLE = PREFIX + "role"
ROLES = PREFIX + "roles"
FIRST_INDEX = PREFIX + "first-index"
PORT = PREFIX + "port"
SERVICE = PREFIX + "service"
CONTAINERS = PREFIX + "containers"
WITHIN = PREFIX + "within"
GROUP_WITHIN = PREFIX + "group-within"
GROUP_SIZE = PREFIX + "group-size"
ALL_OR_NOTHING = PREFIX + "all-or-nothing"
RESTART = PREFIX + "restart"
MAX_RESTARTS = PREFIX + "max-restarts"
ENDS_WITH = PREFIX + "ends-with"
MAX_DELAY = PREFIX + "max-delay"
BACKUP = PREFIX + "backup"
MOVABLE = PREFIX + "movable"
MOVE_AFTER = PREFIX + "move-after"
EDGE_DELAY_PREFIX = "delay_"

USER_LABELS = (JOB, ROLE)
LIFECYCLE_ANNOTATIONS = (RESTART, MAX_RESTARTS, ENDS_WITH)
JOB_ANNOTATIONS = (
    *(ROLES, RUN, FRAMEWORK, FIRST_INDEX, PORT, SERVICE, CONTAINERS),
    *(WITHIN, GROUP_WITHIN, GROUP_SIZE, ALL_OR_NOTHING, *LIFECYCLE_ANNOTATIONS),
)
USER_ANNOTATIONS = (*JOB_ANNOTATIONS, MAX_DELAY, BACKUP, MOVABLE, MOVE_AFTER)

# Set by closeknit on pods.
JOB_ID = PREFIX + "job-id"  # a label, for a job that JOB alone does not select
OWN_CONTAINERS = PREFIX + "own-containers"  # the containers before any sidecar; marks the pod as mutated
TASK = PREFIX + "task"  # role/index
CLUSTER_DIGEST = PREFIX + "cluster-digest"
TF_CONFIG = PREFIX + "tf-config"  # this and the next two feed the variables of a pod that was gated
POD_COUNT = PREFIX + "pod-count"
VALUE_PREFIX = PREFIX + "value."
ROUTED = PREFIX + "routed"  # the pod did not name our scheduler itself, so its delay_ labels are not for us
RETRY = PREFIX + "retry"  # a new value makes kube-scheduler try the pod again
PLANNED_NODE = PREFIX + "planned-node"  # this and the next two each name the node that a condition is about
BACKUP_NODE = PREFIX + "backup-node"
REPLACEMENT_NODE = PREFIX + "replacement-node"
FIRST_TOLERATIONS = PREFIX + "first-tolerations"  # how long those of a failed node lasted when /mutate first saw them
FAILOVER_AFTER = PREFIX + "failover-after"  # seconds. The pod has it unless its user chose how long it waits
ATTEMPT = PREFIX + "attempt"  # with restart: job, the attempt in which the pod's gate was lifted
UNTRACKED = PREFIX + "untracked"  # the extender has removed JOB_TRACKING, and owes it back if the pod stays
PEER_EVICTED = PREFIX + "peer-evicted"  # when the extender evicted a task of the pod's job, in Unix time

NODE_ANNOTATIONS = (PLANNED_NODE, BACKUP_NODE, REPLACEMENT_NODE)
OWN_ANNOTATIONS = (
    *(OWN_CONTAINERS, TASK, CLUSTER_DIGEST, TF_CONFIG, POD_COUNT, ROUTED, RETRY),
    *(*NODE_ANNOTATIONS, FIRST_TOLERATIONS, FAILOVER_AFTER, ATTEMPT, UNTRACKED, PEER_EVICTED),
)

# Set by closeknit on a job's workloads.
JOB_STATUS = PREFIX + "job-status"
JOB_ENDED = "JobEnded"  # the reason of its conditions and Events once a job has ended
QUOTA_WAIT = PREFIX + "quota-wait"  # why a ResourceQuota keeps the workload from making its pods
WORKLOAD_ANNOTATIONS = (JOB_STATUS, QUOTA_WAIT)

JOB_TRACKING = "batch.kubernetes.io/job-tracking"  # the Job controller counts only a pod that has this finalizer

# Read by node autoscalers.
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NO_SCALE_DOWN = {SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true"}

# What the extender tells kube-scheduler on the way to a binding.
WAITING_FOR_PODS = "closeknit: waiting for the rest of the job"
UNCONFIRMED = "closeknit: checking that the whole job can run"
MAKING_ROOM = "closeknit: waiting for victims to terminate"
PLANNED_ELSEWHERE = "closeknit: planned on another node"
PASSING_STEPS = (WAITING_FOR_PODS, UNCONFIRMED, MAKING_ROOM, PLANNED_ELSEWHERE)

GATE = PREFIX + "job-incomplete"
MARKER_RESOURCE = PREFIX + "placed"  # a zero limit, which sends the pod to the extender of a shared scheduler
HOST_PORT_NAME = "closeknit-task"  # the port that is declared for a task on its node's network
TF_CONFIG_CONDITION = PREFIX + "TFConfigCurrent"
PLACEMENT_CONDITION = PREFIX + "Planned"
GIVING_BACK = "GivingBack"  # its reason on one bound pod of a job that is going to release its nodes
BACKUP_CONDITION = PREFIX + "BackedUp"
BOUNDS_CONDITION = PREFIX + "WithinBounds"
REPLACEMENT_CONDITION = PREFIX + "ReplacementRoom"

# On objects that closeknit makes. They avoid PREFIX, which the admission rules take for a user's key.
MANAGED_BY = "app.kubernetes.io/managed-by"
COMPONENT = "app.kubernetes.io/component"
MANAGER = "closeknit"
GUARD, PLACEHOLDER = "guard", "placeholder"  # values of COMPONENT
GUARD_CLASS, PLACEHOLDER_CLASS = "closeknit-guard", "closeknit-backup"  # the chart's PriorityClasses
STAND_IN_CLASS = "closeknit-stand-in"
