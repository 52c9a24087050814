"""What the views say of a pod on a node that is down: whether it will be replaced, and when."""

from datetime import UTC, datetime

import pytest

from tests.edge_views_support import COVERED, RESERVED, USUAL, A, B, C, down, explained, member
from tests.views_support import NOW, said, snapshot
from webhook.inspection.installation import Installation
from webhook.views.delays import bound_pods
from webhook.views.explain.choosing import by_name, subject
from webhook.views.map import page

BOUND = {"max_delay": "node/a=5ms", "failover_after": 20}
DOWN = [down(A), B, C]
ON_C = said("ReplacementRoom", True, "NodeLost", "Capacity for its replacement is reserved on node c.")
FOR_EVER = {"tolerations": [{"operator": "Exists"}, USUAL]}
OUT_OF_SERVICE = down(A, taints=["node.kubernetes.io/out-of-service"])
NO_FAILOVER = "closeknit does not fail it over. Kubernetes evicts it in about 4m50s"
OUTLOOKS = {
    "backed up": (DOWN, member("x", "a", RESERVED, **BOUND), "closeknit deletes it in about 10s", 10),
    "overdue": ([down(A, 50), B], member("x", "a", RESERVED, **BOUND), "at any moment (it was due 30s ago)", -30),
    "no backup": (DOWN, member("x", "a", **BOUND), NO_FAILOVER, 290),
    "site cut": ([down(A), down(B)], member("x", "a", RESERVED, **BOUND), NO_FAILOVER, 290),
    "backup too far": (DOWN, member("x", "a", ON_C, **BOUND), NO_FAILOVER, 290),
    "anchor lost too": (
        DOWN,
        member("x", "a", RESERVED, max_delay="service/db=5ms", failover_after=20),
        "only once its anchor service/db is back. Failing that, Kubernetes evicts it",
        290,
    ),
    "own toleration": (DOWN, member("x", "a", RESERVED, max_delay="node/a=5ms"), "Kubernetes evicts it in", 290),
    "no toleration": (DOWN, member("x", "a", RESERVED, spec={"tolerations": []}, **BOUND), "Kubernetes evicts", -10),
    "ordinary": (DOWN, member("x", "a"), "Kubernetes evicts it in about 4m50s", 290),
    "for ever": (DOWN, member("x", "a", spec=FOR_EVER), "Kubernetes will not evict it", None),
    "past any date": (
        DOWN,
        member("x", "a", spec={"tolerations": [USUAL | {"tolerationSeconds": 2**62}]}),
        "ever",
        None,
    ),
    "no taint yet": ([down(A, taints=()), B], member("x", "a", RESERVED, **BOUND), "only after Kubernetes has", None),
    "deleted": (DOWN, member("x", "a", deleted=True), "It has been deleted, so its controller replaces it.", None),
    "Job": (DOWN, member("x", "a", kind="Job", deleted=True), "unless its podReplacementPolicy is Failed", None),
    "StatefulSet": (DOWN, member("x", "a", RESERVED, kind="StatefulSet", **BOUND), "will not be replaced until", None),
    "out of service": ([OUT_OF_SERVICE], member("x", "a", kind="StatefulSet"), "Kubernetes removes the pod", None),
    "node deleted": ([B], member("x", "a", kind="StatefulSet"), "removes such a pod within about a minute", None),
    "restarting job": (DOWN, member("x", "a", kind="StatefulSet", job="j", restart="job"), "restarts its job", None),
    "DaemonSet": (DOWN, member("x", "a", kind="DaemonSet"), "will not be replaced on another", None),
    "bare": (DOWN, member("x", "a", kind=None), "nothing will replace it", None),
}


@pytest.mark.parametrize(("nodes", "lost", "text", "seconds"), OUTLOOKS.values(), ids=OUTLOOKS)
def test_a_lost_pod_says_whether_and_when_it_is_replaced(nodes, lost, text, seconds):
    told = explained(*nodes, lost)

    assert told.reason == "NodeLost"
    assert text in told.replacement
    assert told.replacement_at == (None if seconds is None else datetime.fromtimestamp(NOW + seconds, UTC))


def test_with_the_scheduler_off_no_failover_is_promised():
    told = explained(*DOWN, member("x", "a", RESERVED, **BOUND), installation=Installation(has_scheduler=False))

    assert "Kubernetes evicts it" in told.replacement


def test_a_deleted_node_is_not_to_be_brought_back_or_tainted():
    assert explained(B, member("x", "a")).changes == []
    assert explained(B, member("x", "a", kind=None)).changes == ["Create the pod again."]


def test_a_stateful_sets_terminating_pod_is_the_one_explained_and_stays_in_the_lists():
    state = snapshot(
        *DOWN,
        member("db", "a", COVERED, RESERVED, kind="StatefulSet", deleted=True, **BOUND),
        member("db", "b", kind="StatefulSet", name="db-1", **BOUND),
        member("web", "a", deleted=True, **BOUND),
    )

    lost, well = bound_pods(state)

    assert subject(state, by_name(state, "StatefulSet", "ml")["db"]).metadata.name == "db-0"
    assert (lost.name, lost.backed_up, lost.backup_node, lost.bounds[0].holds) == ("db-0", False, None, None)
    assert lost.trouble.startswith("Node a is down. It will not be replaced until")
    assert lost.trouble.endswith("Capacity for its replacement is reserved on node b.")
    assert (well.name, well.replacement) == ("db-1", None)
    assert lost.trouble in page(state)
