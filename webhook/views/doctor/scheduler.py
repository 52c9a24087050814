"""Checks that something places opted-in pods."""

from webhook.inspection.checkup import Checkup
from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.listed_pods import ListedPod
from webhook.views.doctor.findings import (
    FAULT,
    INSTALL,
    OK,
    SKIPPED,
    Verdict,
    look_at,
    replicas_of,
    unready_among,
)
from webhook.views.words import age, some

# Both limits allow for the user's clock to differ from the cluster's.
_LEASE_SECONDS = 60
_UNTRIED_SECONDS = 60

_CONFIGURE = (
    "Give the cluster's kube-scheduler the closeknit profile: `closeknit scheduler-config --default-scheduler "
    "--url URL`, as in docs/install.md. Or install the chart with scheduler.mode=second."
)


def scheduler(snapshot: ClusterState, checkup: Checkup) -> list[Verdict]:
    installed = snapshot.installation
    if not installed.has_scheduler:
        fix = "Set the chart's scheduler.enabled=true, or take their schedulerName out."
        return _untried(snapshot, fix) or [Verdict(OK, "It is turned off, so jobs get their variables only.")]
    look = look_at(installed, "scheduler")
    verdicts = [_extender(snapshot, checkup, look), *unready_among(replicas_of(installed, "extender"), look)]
    verdicts += _untried(snapshot, look if installed.running("kube-scheduler") else _CONFIGURE)
    if checkup.missing_classes:
        text = f"PriorityClasses are missing, so no capacity can be reserved: {', '.join(checkup.missing_classes)}."
        verdicts.append(Verdict(FAULT, text, INSTALL))
    return [verdict for verdict in verdicts if verdict.status != OK] or verdicts


def _extender(snapshot: ClusterState, checkup: Checkup, look: str) -> Verdict:
    installed = snapshot.installation
    fix = look if installed.running("extender") else INSTALL
    if "Lease" in checkup.unread:
        if any(pod.ready for pod in installed.running("extender")):
            return Verdict(OK, "An extender's pod is ready.")
        return Verdict(SKIPPED, f"You may not read the extender's Lease in namespace {installed.namespace}.")
    if checkup.lease_renewed is None:
        return Verdict(FAULT, f"No extender has run in namespace {installed.namespace}.", fix)
    if (silence := snapshot.now - checkup.lease_renewed) > _LEASE_SECONDS:
        return Verdict(FAULT, f"The extender last renewed its Lease {age(silence)} ago.", fix)
    return Verdict(OK, "An extender is active.")


def _untried(snapshot: ClusterState, fix: str) -> list[Verdict]:
    names = [f"{pod.metadata.namespace}/{pod.metadata.name}" for pod in snapshot.pods if _is_untried(pod, snapshot.now)]
    return [Verdict(FAULT, f"No scheduler named closeknit has looked at {some(names)}.", fix)] if names else []


def _is_untried(pod: ListedPod, now: float) -> bool:
    """A scheduler sets PodScheduled at its first failure. On a gated pod, it was the API server that set it."""
    waits = pod.is_live and pod.spec.scheduler_name == keys.SCHEDULER and not pod.spec.node_name
    tried = (said := pod.condition("PodScheduled")) is not None and said.reason != "SchedulingGated"
    return waits and not pod.spec.scheduling_gates and not tried and now - pod.metadata.created > _UNTRIED_SECONDS
