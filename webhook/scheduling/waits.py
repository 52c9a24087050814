"""Why a pod waits: a cause and its facts. The sentence is made only when it is shown."""

from collections.abc import Mapping
from enum import Enum
from string import Formatter
from typing import Any, NamedTuple

from webhook.model import keys
from webhook.model.bounds import milliseconds
from webhook.model.resources import described
from webhook.model.words import counted


class Reason(Enum):
    """The name goes in the pod's condition and Event, the value in kube-scheduler's FailedScheduling event.

    kube-scheduler counts nodes by identical text, so the values hold no name or figure.
    """

    WaitingForPods = keys.WAITING_FOR_PODS
    NoRoom = "closeknit: not enough capacity"
    NoDomain = "closeknit: no single domain has capacity for the job"
    NoNode = "closeknit: not a node that this pod may use"
    OutOfBounds = "closeknit: not within the delay bound"
    NotMeasured = "closeknit: not known to be within the delay bound"
    NoAnchor = "closeknit: waiting for the delay anchor"
    RoomKept = "closeknit: capacity is reserved for other pods"
    MakingRoom = keys.MAKING_ROOM
    Unconfirmed = keys.UNCONFIRMED
    PlannedElsewhere = keys.PLANNED_ELSEWHERE
    BindingRefused = "closeknit: waiting after refused bindings"
    Invalid = "closeknit: a label or annotation is not valid"


TRANSIENT = tuple(map(Reason, keys.PASSING_STEPS))
LACK_OF_CAPACITY = (Reason.NoRoom, Reason.NoDomain, Reason.RoomKept)


class Cause(Enum):
    """A reason and a sentence. In the sentence, `{n:pod}` counts a noun; `_Wording` has the other formats."""

    STRAY_POD = Reason.WaitingForPods, "Pod {pod} belongs to {owner}, which is not part of the job."
    INCOMPLETE_JOB = Reason.WaitingForPods, "The job is not complete: {fault}."
    SUSPENDED = Reason.WaitingForPods, "{owner} is suspended."
    MISSING_POD = Reason.WaitingForPods, "Waiting for {owner} to exist with no scheduling gate."
    MISSING_PODS = Reason.WaitingForPods, "Waiting for all {wanted:pod} of {owner} to exist with no scheduling gate."
    OUTDATED_PODS = Reason.WaitingForPods, "Waiting for {owner} to replace its pods of an old template."
    INVALID = Reason.Invalid, "Pod {pod}: {fault}"

    NO_ADMITTING_NODE = Reason.NoNode, "Pod {pod} may use none of the {nodes:node}: {causes:tally}."
    NODES_DOWN = Reason.NoNode, "Every node that pod {pod} may use is down."
    NO_CLOUD_NODE = Reason.NoNode, "Pods with no delay bound go only to cloud nodes here, and it may use none."
    CONFLICTING_RULES = Reason.NoNode, "No node meets all of pod {pod}'s rules at once."

    NO_ANCHOR_POD = Reason.NoAnchor, "{anchor} does not exist, or has no pod on a working node."
    NO_SERVICE = Reason.NoAnchor, "{anchor} does not exist in the pod's namespace."
    NO_SELECTOR = Reason.NoAnchor, "{anchor} has no selector, so it stands for no pod: name a node or a workload."
    NO_SELECTED_POD = Reason.NoAnchor, "{anchor} selects no pod that is placed on a working node."
    OWN_ANCHOR = Reason.NoAnchor, "{anchor} has no other pod on a working node, and a pod is not its own anchor."
    NO_ANCHOR_NODE = Reason.NoAnchor, "There is no node named {name}."
    NO_ANCHOR_NAMED = Reason.NoAnchor, "There is no node, and no placed workload or pod, named {name}."
    UNKNOWN_DELAY = Reason.NotMeasured, "No delay to {anchor} is known from any node that the pod may use."
    ONLY_ANCHOR_KNOWN = Reason.NotMeasured, "No delay to {anchor} is known from any node with capacity for the pod."
    STALE_DELAY = (
        Reason.NotMeasured,
        "Node {node} was within {bound} when last measured, but that is stale, or its probes now get no answer.",
    )
    DAEMON_TOO_FAR = (
        Reason.OutOfBounds,
        "A DaemonSet's pod can run only on its own node, and {node} is not within {bound}: it is at {delay:ms}. "
        "A nodeSelector would keep the DaemonSet off that node.",
    )
    TOO_FAR = (
        Reason.OutOfBounds,
        "No node that the pod may use is within {bound}; the nearest, {node}, is at {delay:ms}.",
    )
    CONFLICTING_BOUNDS = Reason.OutOfBounds, "No node is within all of: {bounds:list}."
    FAR_FROM_PEERS = Reason.OutOfBounds, "No node is within {limit:ms} of the job's other pods."
    NO_NEAR_NODES = (
        Reason.OutOfBounds,
        "No nodes known to be within {limit:ms} of each other have capacity for {needed:pod}.",
    )

    UNLABELLED = Reason.NoDomain, "{key} is {level}, but no node that the job may use has that label."
    NO_NODE_IN_DOMAIN = Reason.NoDomain, "The job is in {level} {domain}, which has no node left for it."
    OWN_DOMAIN_FULL = (
        Reason.NoDomain,
        "The job is in {level} {domain}, which has capacity for {available} of the {needed:{noun}} to come.",
    )
    DOMAINS_TOO_SMALL = (
        Reason.NoDomain,
        "The job needs {needed:{noun}} in one {level}; the best, {domain}, holds {available}.",
    )
    DOMAINS_FULL = Reason.NoDomain, "The job needs {needed:{noun}} in one {level}; none has capacity for any."
    NO_DOMAIN_FOR_ALL = Reason.NoDomain, "The job needs {needed:pod} of {kinds} kinds in one {level}; none holds all."
    GROUP_UNLABELLED = (
        Reason.NoDomain,
        "By " + keys.GROUP_WITHIN + ", pod {pod} has to join its group, whose nodes have no {level} label.",
    )
    GROUP_DOMAIN_FULL = (
        Reason.NoDomain,
        "By " + keys.GROUP_WITHIN + ", pod {pod} has to join its group in {level} {domain}, "
        "which has capacity for {available} of the {needed:pod} to come there.",
    )
    TOO_FEW_GROUP_DOMAINS = (
        Reason.NoDomain,
        "By " + keys.GROUP_WITHIN + ", the job needs {needed:group} of {size:{noun}}, each in one {level}; "
        "there is capacity for {available:group}{within:inside}.",
    )
    NOT_IN_GROUPS = (
        Reason.NoDomain,
        "There is capacity for the job's {needed:pod}, but no way was found to keep each group in one {level}.",
    )
    NO_AFFINITY_DOMAIN = (
        Reason.NoDomain,
        "By their pod affinity, the job needs {needed:pod} of {owner} in one domain of {labels:and}; "
        "the best holds {available}.",
    )

    NO_CAPACITY_FOR_POD = (
        Reason.NoRoom,
        "The pod needs {request:resources}{ports:ports}; there is no capacity on the {nodes:node} {bounds:where}.",
    )
    NO_CAPACITY_FOR_JOB = (
        Reason.NoRoom,
        "The job needs {needed:{noun}}, each with {request:resources}{ports:ports}; "
        "there is capacity for {available} on the {nodes:node} {bounds:where}.",
    )
    NO_LOCAL_VOLUMES = (
        Reason.NoRoom,
        "There is capacity for the job's {needed:pod}, but the nodes that have it have too few free "
        "PersistentVolumes of class {classes} that suit their claims.",
    )
    NOT_ALL_TOGETHER = (
        Reason.NoRoom,
        "There is capacity for each kind of the job's {needed} pods, but not for all together.",
    )
    TOO_SKEWED = (
        Reason.NoRoom,
        "There is capacity for the job's {needed:pod}, but not within its topology spread of {rules:and}.",
    )
    TOO_MANY_SPREADS = (
        Reason.Invalid,
        "The job's pods have more than {most} different hard topology spread constraints, which is the most that "
        "closeknit plans for. Each value of a label in matchLabelKeys makes another.",
    )
    NOT_WITH_AFFINITY = (
        Reason.NoRoom,
        "There is capacity for each kind of the job's {needed} pods, but not for all together, "
        "given their affinity and anti-affinity.",
    )
    RESERVED_FOR_OLDER_JOB = Reason.RoomKept, "The free capacity is reserved for a job that has waited longer."
    RESERVED_FOR_REPLACEMENTS = Reason.RoomKept, "The free capacity is reserved for pods that are being replaced."

    VICTIMS_TERMINATING = Reason.MakingRoom, "Waiting for {victims:pod} to leave. Planned on node {node}."
    VICTIMS_OVERDUE = Reason.MakingRoom, "The victims did not terminate in time."
    UNCONFIRMED = Reason.Unconfirmed, "Waiting for kube-scheduler to accept a plan."
    UNUSABLE_CLAIM = Reason.Unconfirmed, "kube-scheduler does not place pod {pod}: {error}."
    MISSING_CLAIM = (
        Reason.Unconfirmed,
        "Pod {pod} has no ResourceClaim from the template {template} yet: if that lasts, see that pod's events.",
    )
    NOT_TRIED = (
        Reason.Unconfirmed,
        "There is capacity, but kube-scheduler does not place pod {pod}: see that pod's FailedScheduling event.",
    )
    RECOVERED_PLAN_INVALID = (
        Reason.Unconfirmed,
        "The plan from before closeknit's restart no longer holds, and is withdrawn.",
    )
    BINDING_REFUSED = Reason.BindingRefused, "The reservation was given up for a while, because {refusal}."


class Wait(NamedTuple):
    cause: Cause
    facts: Mapping[str, Any]
    only_obstacle: str = ""  # the key of a rule without which the pods would fit
    preemption_refusal: str = ""
    remark: str = ""  # a sentence on what the figures leave unexplained

    @property
    def reason(self) -> Reason:
        reason: Reason = self.cause.value[0]
        return reason

    @property
    def summary(self) -> str:
        """For the log."""
        return f"{self.reason.name}, {self.cause.name.lower().replace('_', ' ')}"

    @property
    def message(self) -> str:
        text = _Wording().vformat(self.cause.value[1], (), self.facts)
        if self.remark:
            text += f" {self.remark}"
        if self.only_obstacle:
            text += f" Only {self.only_obstacle} is in the way, so the cluster autoscaler will not add nodes for it."
        if self.preemption_refusal:
            text += f" No pod is evicted for it, because {self.preemption_refusal}."
        return text


def because(cause: Cause, **facts: object) -> Wait:
    return Wait(cause, facts)


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec:
            case "":
                return str(value)
            case "ms":
                return milliseconds(value)
            case "list":
                return ", ".join(map(str, value))
            case "and":
                return " and ".join(map(str, value))
            case "where":
                return f"within {self.format_field(value, 'and')}" if value else "that it may use"
            case "inside":
                return f" in any one {value}" if value else ""
            case "tally":
                return "; ".join(f"{number} {text}" for text, number in value.most_common()) or "add one"
            case "resources":
                return described(value) or "a pod slot"
            case "ports" if len(value) == 1:
                return f" and host port {min(value)}"
            case "ports":
                return f" and {len(value)} host ports" if value else ""
            case noun:
                return counted(value, noun)
