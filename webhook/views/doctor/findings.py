"""What a check says."""

from typing import NamedTuple

from webhook.inspection.installation import Installation
from webhook.model.listed_pods import ListedPod
from webhook.views.view import View
from webhook.views.words import some

OK, WARNING, FAULT, SKIPPED = "ok", "warning", "fault", "skipped"
INSTALL = "Install the chart, or restore its objects: helm upgrade --install, as in docs/install.md."


class Verdict(NamedTuple):
    status: str
    message: str
    fix: str | None = None


class Finding(View, frozen=True):
    check: str
    status: str
    message: str
    fix: str | None


def look_at(installed: Installation, component: str) -> str:
    kubectl, pods = f"kubectl -n {installed.namespace}", f"-l app.kubernetes.io/component={component}"
    return f"See why: {kubectl} describe pods {pods}; {kubectl} logs --all-containers {pods}"


def replicas_of(installed: Installation, server: str) -> list[ListedPod]:
    return [pod for pod in installed.running(server) if not pod.metadata.deletion_timestamp]


def unready_among(replicas: list[ListedPod], fix: str) -> list[Verdict]:
    """Unready replicas are a warning, or a fault if no replica is ready."""
    names = [pod.metadata.name for pod in replicas if not pod.ready]
    status = FAULT if len(names) == len(replicas) else WARNING
    return [Verdict(status, f"Not ready: {some(names)}.", fix)] if names else []
