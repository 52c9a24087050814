"""What a check says."""

from typing import NamedTuple

from webhook.model.installation import Installation
from webhook.views.pod_rows import View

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
