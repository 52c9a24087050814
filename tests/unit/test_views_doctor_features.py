import pytest

from tests.builders import pod
from tests.views_support import placed, snapshot
from webhook.inspection.feature_gates import FeatureGates, gates_in_flags
from webhook.views.doctor.features import features

DRA, EXTENDED, GROUPS = "DynamicResourceAllocation", "DRAExtendedResource", "GenericWorkload"
CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
THEIRS, OURS = pod("theirs", spec=CLAIMS), pod("ours", spec=CLAIMS | {"schedulerName": "closeknit"})
GROUPED = pod("grouped", spec={"schedulingGroup": {"podGroupName": "g"}})
CASES = {
    "the API server has it": (FeatureGates(33, {}, {DRA: True}), [], "warning", f"featureGates.{DRA}=true"),
    "a pod of ours uses it": (FeatureGates(33, {}, {DRA: True}), [OURS], "fault", "ask for: ml/ours."),
    "only a pod shows it": (FeatureGates(32, {}, {}), [THEIRS], "warning", "pods use: ml/theirs."),
    "only a class shows it": (FeatureGates(35, {}, {}, ["gpu"]), [], "warning", "DeviceClasses use: gpu."),
    "only a group shows it": (FeatureGates(37, {}, {}), [GROUPED], "warning", f"{GROUPS}=true"),
    "it was turned off": (FeatureGates(36, {EXTENDED: False}, {EXTENDED: True}), [], "warning", f"{EXTENDED}=true"),
    "only the scheduler has it": (FeatureGates(33, {DRA: True}, {DRA: False}), [], "warning", f"{DRA}=false"),
    "both have it": (FeatureGates(33, {DRA: True}, {DRA: True}), [OURS], "ok", DRA),
    "it is on by default": (FeatureGates(34, {}, {DRA: True}), [OURS], "ok", ""),
    "a class, and on by default": (FeatureGates(36, {}, {EXTENDED: True}, ["gpu"]), [], "ok", ""),
    "objects outlived the gate": (FeatureGates(34, {}, {EXTENDED: False}, ["gpu"]), [], "ok", ""),
    "an older scheduler could not take it": (FeatureGates(33, {}, {EXTENDED: True}), [], "ok", ""),
    "the scheduler does not read it": (FeatureGates(34, {}, {"ImageVolume": True}), [], "ok", ""),
    "all are on": (FeatureGates(34, {"AllAlpha": True}, {EXTENDED: True}), [], "ok", ""),
    "its default is not known": (FeatureGates(99, {}, {GROUPS: True}), [GROUPED], "skipped", GROUPS),
    "nothing shows it": (FeatureGates(33, {}, {}), [placed(OURS, "a", phase="Succeeded")], "skipped", "/metrics"),
}


@pytest.mark.parametrize(("gates", "pods", "status", "words"), CASES.values(), ids=CASES)
def test_a_gate_is_named_only_if_the_cluster_has_it_and_the_scheduler_does_not(gates, pods, status, words):
    [verdict] = features(snapshot(*pods), gates)

    assert verdict.status == status
    assert words in f"{verdict.message} {verdict.fix}"


def test_flags_are_read_as_kube_scheduler_reads_them():
    args = ["--feature-gates=A=true,B=true", "--v=2", "--feature-gates", "kube:B=false,kube:C=1"]

    assert gates_in_flags(args) == {"A": True, "B": False, "C": True}
