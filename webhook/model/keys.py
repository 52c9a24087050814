"""Every label, annotation and name that closeknit reads or writes. All of them are released interface."""

PREFIX = "closeknit.io/"
SCHEDULER = "closeknit"
NAME = "closeknit"  # of the webhook configurations, and the usual one of the namespace
LEASE = "closeknit-extender"  # says which extender acts
OWN_PODS = "app.kubernetes.io/name=closeknit"  # selects the pods that the chart runs

# Set by users.
JOB = PREFIX + "job"
ROLE = PREFIX + "role"
ROLES = PREFIX + "roles"
FIRST_INDEX = PREFIX + "first-index"
PORT = PREFIX + "port"
SERVICE = PREFIX + "service"
CONTAINERS = PREFIX + "containers"
WITHIN = PREFIX + "within"
ALL_OR_NOTHING = PREFIX + "all-or-nothing"
MAX_DELAY = PREFIX + "max-delay"
BACKUP = PREFIX + "backup"
MOVABLE = PREFIX + "movable"
EDGE_DELAY_PREFIX = "delay_"

USER_LABELS = (JOB, ROLE)
JOB_ANNOTATIONS = (ROLES, FIRST_INDEX, PORT, SERVICE, CONTAINERS, WITHIN, ALL_OR_NOTHING)
USER_ANNOTATIONS = (*JOB_ANNOTATIONS, MAX_DELAY, BACKUP, MOVABLE)

# Set by closeknit on pods.
OWN_CONTAINERS = PREFIX + "own-containers"  # the containers before any sidecar; marks the pod as mutated
TASK = PREFIX + "task"  # role/index
CLUSTER_DIGEST = PREFIX + "cluster-digest"
TF_CONFIG = PREFIX + "tf-config"  # this and the next feed the variables of a pod that was gated
POD_COUNT = PREFIX + "pod-count"
ROUTED = PREFIX + "routed"  # the pod did not name our scheduler itself, so its delay_ labels are not for us
RETRY = PREFIX + "retry"  # a new value makes kube-scheduler try the pod again
PLANNED_NODE = PREFIX + "planned-node"  # this and the next two each name the node that a condition is about
BACKUP_NODE = PREFIX + "backup-node"
REPLACEMENT_NODE = PREFIX + "replacement-node"

NODE_ANNOTATIONS = (PLANNED_NODE, BACKUP_NODE, REPLACEMENT_NODE)
OWN_ANNOTATIONS = (OWN_CONTAINERS, TASK, CLUSTER_DIGEST, TF_CONFIG, POD_COUNT, ROUTED, RETRY, *NODE_ANNOTATIONS)

GATE = PREFIX + "job-incomplete"
MARKER_RESOURCE = PREFIX + "placed"  # a zero limit, which sends the pod to the extender of a shared scheduler
HOST_PORT_NAME = "closeknit-task"  # the port that is declared for a task on its node's network
TF_CONFIG_CONDITION = PREFIX + "TFConfigCurrent"
PLACEMENT_CONDITION = PREFIX + "Planned"
BACKUP_CONDITION = PREFIX + "BackedUp"
REPLACEMENT_CONDITION = PREFIX + "ReplacementRoom"

# On objects that closeknit makes. They avoid PREFIX, which the admission rules take for a user's key.
MANAGED_BY = "app.kubernetes.io/managed-by"
COMPONENT = "app.kubernetes.io/component"
MANAGER = "closeknit"
GUARD, PLACEHOLDER = "guard", "placeholder"  # values of COMPONENT
GUARD_CLASS, PLACEHOLDER_CLASS = "closeknit-guard", "closeknit-backup"  # the chart's PriorityClasses
