"""The ResourceClaimTemplates by which placeholder and stand-in pods ask for DRA devices."""

from webhook.model import devices, keys, names
from webhook.model.meta import Json
from webhook.placement.devices.objects import Requests


def claiming(wanted: Requests) -> Json:
    """The part of a pod's spec that names the template."""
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


def _name(wanted: Requests) -> str:
    """Pods that claim the same share a template."""
    return "closeknit-" + names.digest(wanted)
