"""The feature gates of the chart's kube-scheduler, and those of the API server."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from webhook.cluster.client import ApiError, Client
from webhook.inspection.reader import Reader
from webhook.model import keys
from webhook.model.devices import DeviceClass
from webhook.model.meta import Object, Wire

_VERSION = re.compile(r"v?1\.([0-9]{1,3})")
_METRIC = re.compile(rb'kubernetes_feature_enabled\{name="(\w+)".*\} ([01])')
_ON = ("1", "t", "true")  # as Go reads a flag
_METRICS_TIMEOUT = 10


class _Container(Wire, frozen=True):
    name: str = ""
    image: str = ""
    args: tuple[str, ...] = ()


class _Spec(Wire, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Pod(Object, frozen=True):
    spec: _Spec = _Spec()


class _Version(Wire, frozen=True):
    git_version: str = ""


class FeatureGates(NamedTuple):
    minor: int  # of the scheduler's version, which decides its defaults
    given: Mapping[str, bool]  # by the scheduler's flags
    cluster: Mapping[str, bool]  # the API server's; empty if the user may not read its metrics
    extended_classes: Sequence[str] = ()  # the DeviceClasses that serve an extended resource


def read_feature_gates(client: Client, namespace: str) -> FeatureGates | None:
    """None if there is no second scheduler that the user may see. In a rollout, the newest pod counts."""
    reader = Reader(client)
    pods = reader.peek("Pod", _Pod, namespace, {"labelSelector": keys.OWN_PODS}) or []
    pods.sort(key=lambda pod: (pod.metadata.deletion_timestamp is None, pod.metadata.created))
    schedulers = [each for pod in pods for each in pod.spec.containers if each.name == "kube-scheduler"]
    if not schedulers:
        return None
    tag = schedulers[-1].image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    version = _VERSION.match(tag) or _VERSION.match(client.get("/version", _Version).git_version)
    if not version:
        return None
    classes = reader.peek("DeviceClass", DeviceClass) or []
    extended = [each.metadata.name for each in classes if each.spec.extended_resource_name]
    return FeatureGates(int(version[1]), gates_in_flags(schedulers[-1].args), _api_server_gates(client), extended)


def gates_in_flags(args: Iterable[str]) -> dict[str, bool]:
    flags = re.findall(r"--feature[-_]gates[= ](\S+)", " ".join(args))
    settings = (setting.removeprefix("kube:").partition("=") for flag in flags for setting in flag.split(","))
    return {gate: value.lower() in _ON for gate, _, value in settings}


def _api_server_gates(client: Client) -> dict[str, bool]:
    try:
        samples = map(_METRIC.fullmatch, client.lines("/metrics", {}, _METRICS_TIMEOUT))
        return {sample[1].decode(): sample[2] == b"1" for sample in samples if sample}
    except ApiError:  # most users may not, and some proxies pass only the API's own paths
        return {}
