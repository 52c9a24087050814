"""The API server's checks, as far as a plan depends on them. Each fault is told with its file and line."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.inputs.documents import Document, FieldPath
from webhook.model import devices, names
from webhook.model.defaults import LimitRange, PriorityClass
from webhook.model.manifests import CronJob, JobSet
from webhook.model.measurements import NodeDelay
from webhook.model.meta import Json, Object, Wire, typed
from webhook.model.objects import DisruptionBudget, Node, Service
from webhook.model.pods import Pod
from webhook.model.quantity import Quantity, nanos
from webhook.model.quotas import ResourceQuota
from webhook.model.refusal import Refusal, quoted
from webhook.model.volumes import PersistentVolume, VolumeClaim
from webhook.model.workloads import LEADER_WORKER_SET, STATEFUL_SET, Controller
from webhook.model.workloads.leader_worker_set import LeaderWorkerSet

# Each kind that matters to a plan, with its API group.
_KINDS: dict[str, tuple[str, type[Object]]] = {
    "CronJob": ("batch", CronJob),
    "DaemonSet": ("apps", Controller),
    "Deployment": ("apps", Controller),
    "Job": ("batch", Controller),
    "JobSet": ("jobset.x-k8s.io", JobSet),
    LEADER_WORKER_SET: ("leaderworkerset.x-k8s.io", LeaderWorkerSet),
    "LimitRange": ("", LimitRange),
    "Node": ("", Node),
    "NodeDelay": ("closeknit.io", NodeDelay),
    "PersistentVolume": ("", PersistentVolume),
    "PersistentVolumeClaim": ("", VolumeClaim),
    "Pod": ("", Pod),
    "PodDisruptionBudget": ("policy", DisruptionBudget),
    "PriorityClass": ("scheduling.k8s.io", PriorityClass),
    "ReplicaSet": ("apps", Controller),
    "ResourceQuota": ("", ResourceQuota),
    "Service": ("", Service),
    "StatefulSet": ("apps", Controller),
    **{kind: ("resource.k8s.io", source) for kind, source in devices.KINDS.items()},
}
_CLUSTER_WIDE = ("DeviceClass", "Node", "NodeDelay", "PersistentVolume", "PriorityClass", "ResourceSlice")
_KNOWN_GROUPS = ("", "apps", "batch", "extensions", "policy", "jobset.x-k8s.io", "leaderworkerset.x-k8s.io")
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "selector")
_AMOUNT_MAPS = (
    *("requests", "limits", "allocatable", "capacity", "overhead", "allocatedResources"),
    *("default", "defaultRequest", "max", "min"),  # of a LimitRange
    *("hard", "used"),  # of a ResourceQuota
)
_UNREAD = ("managedFields", "images", "podFailurePolicy", "volumes")
_CHOICES = {
    ("spec", "completionMode"): ("Indexed", "NonIndexed"),
    ("spec", "podManagementPolicy"): ("OrderedReady", "Parallel"),
    ("spec", "startupPolicy"): ("LeaderCreated", "LeaderReady"),
    ("spec", "accessModes"): ("ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"),
    ("matchExpressions", "operator"): ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"),
    ("exactly", "allocationMode"): ("ExactCount", "All"),
    ("matchFields", "operator"): ("In", "NotIn"),
    ("topologySpreadConstraints", "whenUnsatisfiable"): ("DoNotSchedule", "ScheduleAnyway"),
    ("topologySpreadConstraints", "nodeAffinityPolicy"): ("Honor", "Ignore"),
    ("topologySpreadConstraints", "nodeTaintsPolicy"): ("Honor", "Ignore"),
}
_GROUP = ("spec", "leaderWorkerTemplate")
_WORDS = {
    "int": "a whole number",
    "float": "a decimal number",
    "str": "text",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
    "datetime": "a time",
}


class _ClaimTemplates(Wire, frozen=True):
    volume_claim_templates: tuple[VolumeClaim, ...] = ()


class _WithClaims(Wire, frozen=True):
    spec: _ClaimTemplates = _ClaimTemplates()


class Checked(NamedTuple):
    document: Document
    raw: Json  # with no nulls, and with its namespace; a bound pod's is left as it was
    value: Any  # the kind's struct

    @property
    def kind(self) -> str:
        return self.document.kind


def is_relevant(document: Document) -> bool:
    """Raises Refusal for what was surely meant to be one of our kinds."""
    kind, version = document.kind, document.raw["apiVersion"]
    group = version.rpartition("/")[0]
    if kind in _KINDS and group == _KINDS[kind][0]:
        return kind not in devices.KINDS or version == devices.API_VERSION  # the beta versions have other fields
    if group in _KNOWN_GROUPS:
        if kind in _KINDS:
            expected = f"the API group {_KINDS[kind][0]}" if _KINDS[kind][0] else "v1"
            raise document.refusal(f"a {kind} is in {expected}, not in {quoted(version)}", "apiVersion")
        known = {name.lower(): name for name in _KINDS}
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", kind).lower()))
        if guesses := get_close_matches(letters, known, n=1, cutoff=0.88):
            raise document.refusal(f"there is no kind {quoted(kind)}: did you mean {known[guesses[0]]}?", "kind")
    return False


def checked(document: Document, namespace: str, warnings: list[str]) -> Checked:
    try:
        msgspec.json.encode(document.raw)
        if pod := _sound_bound_pod(document, namespace):
            return Checked(document, document.raw, pod)
        raw = _cleaned(document, document.raw, (), warnings)
    except RecursionError:
        raise document.refusal("it is nested too deeply") from None
    except UnicodeEncodeError as error:
        raise document.refusal(f"{quoted(error.object)} has half of a Unicode character") from None
    try:
        value = typed(raw, _KINDS[document.kind][1])
        typed(raw, _WithClaims if document.kind == STATEFUL_SET else Wire)
    except Refusal as refusal:
        raise _located(document, str(refusal)) from None
    meta = value.metadata
    name = meta.name or (meta.generate_name and meta.generate_name + "xxxxx")
    if not name:
        raise document.refusal(f"this {document.kind} has no metadata.name")
    home = "" if document.kind in _CLUSTER_WIDE else meta.namespace or namespace
    for key, text in (("name", name), ("namespace", home)):
        if text and not names.is_dns_name(text):
            cause = f"{quoted(text)} is not a valid {key}: use lower-case letters, digits and hyphens"
            raise document.refusal(cause, "metadata", key)
    if isinstance(value, JobSet):
        _check_entries(document, value)
    if isinstance(value, LeaderWorkerSet) and value.spec.leader_worker_template.size < 1:
        raise document.refusal("size must be at least 1, as it counts the leader", *_GROUP, "size")
    for path, spec in _pod_specs(document.kind, raw):
        if not spec.get("containers") and not spec.get("nodeName"):
            raise document.refusal(f"{_dotted((*path, 'containers'))} is missing or empty", *path)
    raw["metadata"] |= {"name": name, "namespace": home}
    return Checked(document, raw, typed(raw, type(value)))


def _sound_bound_pod(document: Document, namespace: str) -> Pod | None:
    """Most of a dump is pods that have a node and no fault. They skip the walk through every field, which is slow."""
    if document.kind != "Pod":
        return None
    try:
        pod = msgspec.convert(document.raw, Pod)
        for amounts in _amounts_in(pod):
            if amounts and min(map(nanos, amounts.values())) < 0:
                return None
    except (msgspec.ValidationError, Refusal):
        return None
    if not pod.metadata.namespace:
        pod = replace(pod, metadata=replace(pod.metadata, namespace=namespace))
    is_named = names.is_dns_name(pod.metadata.name) and names.is_dns_name(pod.metadata.namespace)
    return pod if is_named and pod.spec.node_name and pod.status.phase else None


def _amounts_in(pod: Pod) -> list[dict[str, Quantity]]:
    spec, status = pod.spec, pod.status
    found = [spec.overhead, spec.resources.requests, spec.resources.limits]
    for container in spec.containers + spec.init_containers:
        found += container.resources.requests, container.resources.limits
    for state in status.container_statuses + status.init_container_statuses:
        found.append(state.allocated_resources)
        if state.resources:
            found += state.resources.requests, state.resources.limits
    return found


def _check_entries(document: Document, jobset: JobSet) -> None:
    if not jobset.spec.replicated_jobs:
        raise document.refusal("spec.replicatedJobs is missing or empty", "spec")
    for position, entry in enumerate(jobset.spec.replicated_jobs):
        path = ("spec", "replicatedJobs", position)
        if not entry.name:
            raise document.refusal(f"{_dotted(path)}: it has no name", *path)
        if entry.replicas < 0:
            raise document.refusal("replicas cannot be negative", *path, "replicas")


def _cleaned(document: Document, value: Any, path: FieldPath, warnings: list[str]) -> Any:
    if isinstance(value, dict):
        # To the API server a label with no value is an empty one.
        blank = "" if path and path[-1] in _TEXT_MAPS[:-1] else None
        items = ((key, blank if item is None else item) for key, item in value.items())
        return {
            key: item if key in _UNREAD and blank is None else _cleaned(document, item, (*path, key), warnings)
            for key, item in items
            if item is not None
        }
    if isinstance(value, list):
        return [_cleaned(document, item, (*path, position), warnings) for position, item in enumerate(value)]
    parent, key = (None, *path)[-2:]
    if parent in _TEXT_MAPS or parent == "values" or (key == "value" and isinstance(parent, int)):
        return _as_text(document, value, path, warnings)
    if parent in _AMOUNT_MAPS or (key == "value" and path[-3:-2] == ("capacity",)):
        _check_amount(document, value, path)
    elif parent == "spec" and key in ("replicas", "completions", "parallelism") and type(value) is int and value < 0:
        raise document.refusal(f"{key} cannot be negative", *path)
    elif (parent, key) == ("exactly", "count") and type(value) is int and value < 1:
        raise document.refusal("count must be at least 1", *path)
    else:
        _check_choice(document, value, path)
    return value


def _check_choice(document: Document, value: object, path: FieldPath) -> None:
    """A misspelt choice would otherwise match nothing, or turn its rule off."""
    parent, key = ("", "", *(step for step in path if isinstance(step, str)))[-2:]
    choices = _CHOICES.get((parent, key))
    if choices and value not in choices:
        raise document.refusal(f"{key}: {quoted(str(value))} is not {' or '.join(choices)}", *path)


def _as_text(document: Document, value: object, path: FieldPath, warnings: list[str]) -> Any:
    if value is None or isinstance(value, str):
        return value
    text = document.source.find((*document.path, *path)).spelling or str(value).lower()
    warnings.append(f'{document.where(*path)}: kubectl will refuse {text} without quotes here: write "{text}"')
    return text


def _check_amount(document: Document, amount: Quantity, path: FieldPath) -> None:
    try:
        if nanos(str(amount)) < 0:
            raise Refusal("it cannot be negative")
    except Refusal as refusal:
        raise document.refusal(f"{path[-1]}: {str(refusal).removeprefix('quantity: ')}", *path) from None


def _pod_specs(kind: str, raw: Json) -> Iterator[tuple[FieldPath, Json]]:
    in_job = ("spec", "template", "spec")
    paths: list[FieldPath] = []
    if kind == "Pod":
        paths = [("spec",)]
    elif _KINDS[kind][1] is Controller:
        paths = [in_job]
    elif kind == "CronJob":
        paths = [("spec", "jobTemplate", *in_job)]
    elif kind == "JobSet":
        paths = [("spec", "replicatedJobs", n, "template", *in_job) for n in range(len(raw["spec"]["replicatedJobs"]))]
    elif kind == LEADER_WORKER_SET:
        paths = [(*_GROUP, "workerTemplate", "spec")]
        if "leaderTemplate" in raw.get("spec", {}).get("leaderWorkerTemplate", {}):
            paths.append((*_GROUP, "leaderTemplate", "spec"))
    for path in paths:
        spec: Any = raw
        for step in path:
            spec = spec[step] if isinstance(step, int) else spec.get(step, {})
        yield path, spec


def _located(document: Document, message: str) -> Refusal:
    """msgspec's message, in a manifest's terms."""
    cause, _, at = message.partition(" - at `")
    path = tuple(int(number) if number else key for key, number in re.findall(r"(\w+)|\[([0-9]+)\]", at))
    cause = re.sub(r"`(\w+)[^`]*`", lambda match: _WORDS.get(match[1], match[1]), cause)
    return document.refusal(f"{_dotted(path) or document.kind}: {cause[0].lower()}{cause[1:]}", *path)


def _dotted(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
