"""The API server's checks, as far as a plan depends on them. Each fault is told with its file and line."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any, NamedTuple

import msgspec

from webhook.inputs.documents import Document
from webhook.inputs.yaml_text import Path
from webhook.model import names
from webhook.model.measurements import NodeDelay
from webhook.model.meta import Json, Object, Wire, typed
from webhook.model.objects import DisruptionBudget, Node, Service
from webhook.model.pods import Pod
from webhook.model.quantity import Quantity, nanos
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import Controller
from webhook.simulator.defaults import LimitRange, PriorityClass


class _CronSpec(Wire, frozen=True):
    job_template: Controller


class _CronJob(Object, frozen=True, kw_only=True):
    spec: _CronSpec


class _Entry(Wire, frozen=True):
    name: str
    template: Controller
    replicas: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 1


class _Network(Wire, frozen=True):
    subdomain: str = ""


class _JobSetSpec(Wire, frozen=True):
    replicated_jobs: tuple[_Entry, ...]
    network: _Network = _Network()
    suspend: bool = False


class _JobSet(Object, frozen=True, kw_only=True):
    spec: _JobSetSpec


# Each kind that matters to a plan, with its API group.
_KINDS: dict[str, tuple[str, type[Object]]] = {
    "CronJob": ("batch", _CronJob),
    "DaemonSet": ("apps", Controller),
    "Deployment": ("apps", Controller),
    "Job": ("batch", Controller),
    "JobSet": ("jobset.x-k8s.io", _JobSet),
    "LimitRange": ("", LimitRange),
    "Node": ("", Node),
    "NodeDelay": ("closeknit.io", NodeDelay),
    "Pod": ("", Pod),
    "PodDisruptionBudget": ("policy", DisruptionBudget),
    "PriorityClass": ("scheduling.k8s.io", PriorityClass),
    "ReplicaSet": ("apps", Controller),
    "Service": ("", Service),
    "StatefulSet": ("apps", Controller),
}
_CLUSTER_WIDE = ("Node", "NodeDelay", "PriorityClass")
_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions", "policy")
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "selector")
_AMOUNT_MAPS = ("requests", "limits", "allocatable", "capacity", "overhead", "default", "defaultRequest", "max", "min")
_UNREAD = ("managedFields", "images", "podFailurePolicy", "volumes", "volumeClaimTemplates")
_CHOICES = {"completionMode": ("Indexed", "NonIndexed"), "podManagementPolicy": ("OrderedReady", "Parallel")}
_WORDS = {
    "int": "a whole number",
    "float": "a decimal number",
    "str": "text",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
    "datetime": "a time",
}


class Checked(NamedTuple):
    document: Document
    raw: Json  # with no nulls, and with its namespace
    value: Any  # the kind's struct

    @property
    def kind(self) -> str:
        return self.document.kind


def is_relevant(document: Document) -> bool:
    """Raises Refusal for what was surely meant to be one of our kinds."""
    kind, version = document.kind, document.raw["apiVersion"]
    group = version.rpartition("/")[0]
    if kind in _KINDS and group == _KINDS[kind][0]:
        return True
    if group in _BUILT_IN_GROUPS:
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
        raw = _cleaned(document, document.raw, (), warnings)
    except RecursionError:
        raise document.refusal("it is nested too deeply") from None
    except UnicodeEncodeError as error:
        raise document.refusal(f"{quoted(error.object)} has half of a Unicode character") from None
    try:
        value = typed(raw, _KINDS[document.kind][1])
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
    for path, spec in _pod_specs(document.kind, raw):
        if not spec.get("containers") and not spec.get("nodeName"):
            raise document.refusal(f"{_dotted((*path, 'containers'))} is missing or empty", *path)
    raw["metadata"] |= {"name": name, "namespace": home}
    return Checked(document, raw, typed(raw, type(value)))


def _cleaned(document: Document, value: Any, path: Path, warnings: list[str]) -> Any:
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
    if parent in _AMOUNT_MAPS:
        _check_amount(document, value, path)
    elif parent == "spec" and key in ("replicas", "completions", "parallelism") and type(value) is int and value < 0:
        raise document.refusal(f"{key} cannot be negative", *path)
    elif parent == "spec" and key in _CHOICES and value not in _CHOICES[key]:
        raise document.refusal(f"{key}: {quoted(str(value))} is not {' or '.join(_CHOICES[key])}", *path)
    return value


def _as_text(document: Document, value: object, path: Path, warnings: list[str]) -> Any:
    if value is None or isinstance(value, str):
        return value
    text = document.source.spelling((*document.path, *path)) or str(value).lower()
    warnings.append(f'{document.where(*path)}: kubectl will refuse {text} without quotes here: write "{text}"')
    return text


def _check_amount(document: Document, amount: Quantity, path: Path) -> None:
    try:
        if nanos(str(amount)) < 0:
            raise Refusal("it cannot be negative")
    except Refusal as refusal:
        raise document.refusal(f"{path[-1]}: {str(refusal).removeprefix('quantity: ')}", *path) from None


def _pod_specs(kind: str, raw: Json) -> Iterator[tuple[Path, Json]]:
    in_job = ("spec", "template", "spec")
    paths: list[Path] = [("spec",)] if kind == "Pod" else [in_job] if _KINDS[kind][1] is Controller else []
    if kind == "CronJob":
        paths = [("spec", "jobTemplate", *in_job)]
    if kind == "JobSet":
        paths = [("spec", "replicatedJobs", n, "template", *in_job) for n in range(len(raw["spec"]["replicatedJobs"]))]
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
    cause = cause.replace("Object missing required field", "it has no")
    return document.refusal(f"{_dotted(path) or document.kind}: {cause[0].lower()}{cause[1:]}", *path)


def _dotted(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
