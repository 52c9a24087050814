"""Checks that the second kube-scheduler has the feature gates that the cluster uses."""

from collections.abc import Callable, Sequence

from webhook.inspection.feature_gates import FeatureGates
from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod, PodSpec
from webhook.views.doctor.findings import FAULT, OK, SKIPPED, WARNING, Verdict
from webhook.views.words import some

_NEWEST_KNOWN = 37
# The gates that change where a pod may run, each with the first and last minor version in which it is off by default.
# In any other version the scheduler has the feature already, or might not start with the gate.
_OFF_BY_DEFAULT = {
    "DynamicResourceAllocation": (30, 33),
    "DRAAdminAccess": (32, 33),
    "DRAConsumableCapacity": (34, 35),
    "DRADeviceBindingConditions": (34, 35),
    "DRADeviceTaintRules": (35, 36),
    "DRADeviceTaints": (33, 35),
    "DRAExtendedResource": (34, 35),
    "DRAListTypeAttributes": (36, _NEWEST_KNOWN),
    "DRANodeAllocatableResources": (36, _NEWEST_KNOWN),
    "DRAPartitionableDevices": (33, 35),
    "DRAPrioritizedList": (33, 33),
    "DRAWorkloadResourceClaims": (36, _NEWEST_KNOWN),
    "GenericWorkload": (35, _NEWEST_KNOWN),
    "InPlacePodLevelResourcesVerticalScaling": (35, 35),
    "InPlacePodVerticalScaling": (30, 32),
    "NodeDeclaredFeatures": (35, 35),
    "PodLevelResources": (32, 33),
    "TaintTolerationComparisonOperators": (35, _NEWEST_KNOWN),
}
# The API server drops each of these fields from a new pod unless it has the gate.
_USED_BY: dict[str, Callable[[PodSpec], object]] = {
    "DynamicResourceAllocation": lambda spec: spec.resource_claims,
    "GenericWorkload": lambda spec: spec.scheduling_group,
    "PodLevelResources": lambda spec: spec.resources.requests or spec.resources.limits,
}


def features(snapshot: ClusterState, gates: FeatureGates | None) -> list[Verdict]:
    if gates is None:
        return []
    known = [gate for gate, (first, _) in _OFF_BY_DEFAULT.items() if gates.minor >= first]
    verdicts = [verdict for gate in known if (verdict := _compare(gate, gates, snapshot))]
    if verdicts:
        return verdicts
    if not gates.cluster:
        text = "You may not read the API server's /metrics. No object that you may read needs a feature gate that"
        return [Verdict(SKIPPED, f"{text} the scheduler lacks.")]
    undecided = (gate for gate, (_, last) in _OFF_BY_DEFAULT.items() if last == _NEWEST_KNOWN < gates.minor)
    if unsure := [gate for gate in undecided if gates.cluster.get(gate) and gate not in gates.given]:
        text = f"closeknit does not know whether kube-scheduler 1.{gates.minor} has these feature gates by default"
        return [Verdict(SKIPPED, f"{text}, and the API server has them: {', '.join(unsure)}.")]
    turned_on = ", ".join(gate for gate, on in gates.given.items() if on)
    text = "The scheduler has the feature gates that the cluster uses for placement"
    return [Verdict(OK, f"{text}: {turned_on}." if turned_on else f"{text}.")]


def _compare(gate: str, gates: FeatureGates, snapshot: ClusterState) -> Verdict | None:
    if gates.given.get(gate) and gates.cluster.get(gate) is False:
        text = f"The scheduler has the feature gate {gate} and the API server does not, so it may schedule no pod."
        return Verdict(WARNING, text, _set(gate, "false"))
    if not _lacks(gate, gates) or (gates.cluster and not gates.cluster.get(gate)):
        return None
    users = [pod for pod in snapshot.pods if pod.is_live and gate in _USED_BY and _USED_BY[gate](pod.spec)]
    lacks, fix = f"The scheduler lacks the feature gate {gate}", _set(gate, "true")
    if ours := [pod for pod in users if pod.spec.scheduler_name == keys.SCHEDULER]:
        return Verdict(FAULT, f"{lacks}, and so ignores what these pods ask for: {_names(ours)}.", fix)
    if gate == "DRAExtendedResource" and gates.extended_classes:
        return Verdict(WARNING, f"{lacks}, which these DeviceClasses use: {some(list(gates.extended_classes))}.", fix)
    if users:
        return Verdict(WARNING, f"{lacks}, which other schedulers' pods use: {_names(users)}.", fix)
    return Verdict(WARNING, f"{lacks}, which the API server has.", fix) if gates.cluster else None


def _lacks(gate: str, gates: FeatureGates) -> bool:
    if gate in gates.given:
        return not gates.given[gate]
    if gates.given.get("AllAlpha") or gates.given.get("AllBeta"):  # either may have turned it on
        return False
    return gates.minor <= _OFF_BY_DEFAULT[gate][1]


def _set(gate: str, value: str) -> str:
    return f"Run helm upgrade with --reset-then-reuse-values --set scheduler.featureGates.{gate}={value}"


def _names(pods: Sequence[Pod]) -> str:
    return some([f"{pod.metadata.namespace}/{pod.metadata.name}" for pod in pods])
