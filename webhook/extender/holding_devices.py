"""The parts of manifests by which closeknit's own pods ask for and hold DRA devices."""

import hashlib
from collections.abc import Iterable

from webhook.model import devices, keys
from webhook.model.meta import Json
from webhook.placement.devices.objects import Requests
from webhook.placement.pods import HOSTNAME

_OF_DAEMON_SETS = "pod-template-generation"


def claiming(wanted: Requests) -> Json:
    """A part of a pod's spec."""
    return {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": _name(wanted)}]} if wanted else {}


def claim_template(wanted: Requests, owners: list[Json]) -> Json:
    requests = []
    for number, (selection, count) in enumerate(wanted):
        selectors = [{"cel": {"expression": expression}} for expression in selection.selectors]
        exactly: Json = {"deviceClassName": selection.device_class, "selectors": selectors}
        exactly |= {"allocationMode": "All"} if selection.takes_all else {"count": count}
        requests.append({"name": f"request-{number}", "exactly": exactly})
    labels = {keys.MANAGED_BY: keys.MANAGER}
    return {
        "apiVersion": devices.API_VERSION,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": _name(wanted), "labels": labels, "ownerReferences": owners},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }


def keeping_out_all_but(labels: Iterable[tuple[str, str]]) -> Json:
    """An affinity that admits to the node only pods with one of the labels, closeknit's own, tasks and daemons."""
    lacks: list[Json] = [{"key": key, "operator": "DoesNotExist"} for key in (keys.JOB, _OF_DAEMON_SETS)]
    for key, value in ((keys.MANAGED_BY, keys.MANAGER), *labels):
        lacks.append({"key": key, "operator": "NotIn", "values": [value]})
    term = {"topologyKey": HOSTNAME, "namespaceSelector": {}, "labelSelector": {"matchExpressions": lacks}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def _name(wanted: Requests) -> str:
    """Pods that claim the same share a template."""
    return "closeknit-" + hashlib.sha256(repr(wanted).encode()).hexdigest()[:16]
