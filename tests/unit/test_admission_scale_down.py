"""Which pods /mutate asks the node autoscalers to spare."""

import pytest

from tests.builders import deployment, indexed_job, pod, stateful_set
from tests.training_support import Namespace, pods_of
from webhook.admission.mutate import mutate

EVICT, DISRUPT = "cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt"
SPARED = {EVICT: "false", DISRUPT: "true"}
NEAR = {"max_delay": "node/edge-1=10ms"}
OURS = {"schedulerName": "closeknit"}


def for_autoscalers(made):
    return {key: value for key, value in made["metadata"].get("annotations", {}).items() if key in SPARED}


def admitted(manifest):
    namespace = Namespace(manifest)
    made = namespace.admit(pods_of(manifest)[0])
    assert "patch" not in namespace.review(mutate, made), "a second call changed the pod"
    return made


@pytest.mark.parametrize(
    ("manifest", "wanted"),
    [
        (indexed_job("w", 2, job="j"), SPARED),
        (stateful_set("w", 2, job="", all_or_nothing="false"), SPARED),
        (pod("w", job="j", roles="worker=2"), SPARED),
        (indexed_job("w", 2, job="j", spec={"schedulerName": "volcano"}), SPARED),
        (deployment("w", **NEAR), SPARED),
        (deployment("w", backup="false", **NEAR), SPARED),
        (deployment("w", labels={"delay_edge-1": "5"}, spec=OURS), SPARED),
        (pod("w", **NEAR), SPARED),
        (deployment("w", spec=OURS), {}),
        (deployment("w", labels={"delay_edge-1": "5"}), {}),
        (deployment("w"), {}),
    ],
)
def test_only_tasks_and_delay_bound_pods_are_spared(manifest, wanted):
    assert for_autoscalers(admitted(manifest)) == wanted


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({EVICT: "true"}, {}),
        ({DISRUPT: "false"}, {}),
        ({EVICT: "true", DISRUPT: "true"}, {}),
        ({EVICT: "false", DISRUPT: "false"}, {}),
        ({EVICT: "false"}, {DISRUPT: "true"}),
        ({EVICT: "on-completion"}, {DISRUPT: "true"}),
        ({DISRUPT: "true"}, {EVICT: "false"}),
        ({DISRUPT: "6h"}, {EVICT: "false"}),
    ],
)
def test_the_users_values_stay_and_allowing_one_autoscaler_allows_both(given, added):
    assert for_autoscalers(admitted(indexed_job("w", 2, job="j", annotations=given))) == given | added


def test_a_daemon_sets_pod_keeps_no_node_alive():
    made = pod("p", **NEAR)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    made = Namespace().admit(made)
    assert (made["spec"]["schedulerName"], for_autoscalers(made)) == ("closeknit", {})
