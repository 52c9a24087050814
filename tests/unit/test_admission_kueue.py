"""Who places a pod that Kueue queues, and who hears of a conflict."""

import pytest

from tests.builders import indexed_job, stateful_set
from tests.neighbours_support import Neighbours, made_by
from tests.training_support import DeniedError, Namespace
from webhook.cluster.client import ApiError
from webhook.model.kueue import BY_PARENT, QUEUE_NAME, STOPPING

QUEUED, ASSIGNED = ("admission", "topology"), ("topology",)
RULES = [{"within": "rack"}, {"max_delay": "peers=1ms"}, {"all_or_nothing": "true"}]


def scheduler(gates, asks, rule):
    spec = {"schedulingGates": [{"name": f"kueue.x-k8s.io/{gate}"} for gate in gates]}
    annotations = {f"kueue.x-k8s.io/podset-{asks}": "x"} if asks else {}
    manifest = indexed_job("w", 2, job="j", spec=spec, annotations=annotations, **rule)
    return Namespace(manifest).pods(manifest)[0]["spec"].get("schedulerName")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("gates", "asks"), [(QUEUED, None), (ASSIGNED, None), (ASSIGNED, "unconstrained-topology")])
def test_a_hard_rule_is_kept_whatever_kueue_adds(gates, asks, rule):
    assert scheduler(gates, asks, rule) == "closeknit"


@pytest.mark.parametrize("gates", [(), QUEUED])
@pytest.mark.parametrize("asks", ["required-topology", "unconstrained-topology", "slice-required-topology-constraints"])
def test_a_user_who_asks_kueue_for_a_topology_can_have_no_hard_rule(gates, asks):
    assert scheduler(gates, asks, {}) is None
    with pytest.raises(DeniedError, match="within cannot be enforced, because Kueue places the pod by topology"):
        scheduler(gates, asks, {"within": "rack"})


@pytest.mark.parametrize(("gates", "wanted"), [(QUEUED, "closeknit"), (ASSIGNED, None)])
def test_a_job_with_no_hard_rule_is_left_to_kueue_only_once_it_has_a_topology(gates, wanted):
    assert scheduler(gates, None, {}) == wanted


def queued(manifest, queue="racked"):
    return manifest | {"metadata": manifest["metadata"] | {"labels": {QUEUE_NAME: queue}}}


def test_a_conflict_in_a_job_that_a_controller_made_refuses_nothing_and_the_rule_is_kept():
    asks = {"kueue.x-k8s.io/podset-preferred-topology": "rack"}
    job = made_by("CronJob", indexed_job("w", 2, job="j", within="rack", annotations=asks))
    assert Namespace(job).pods(job)[0]["spec"]["schedulerName"] == "closeknit"


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (queued(indexed_job("w", 2, job="j", within="rack")), ["If its choice breaks closeknit.io/within, they wait"]),
        (queued(indexed_job("w", 2, job="j")), ["closeknit will not choose them"]),
        (indexed_job("w", 2, job="j", labels={QUEUE_NAME: "racked"}), ["closeknit will not choose them"]),
        (
            queued(stateful_set("w", 2, job="j", within="rack", extra={"podManagementPolicy": "OrderedReady"})),
            ["they wait", "set podManagementPolicy: Parallel"],
        ),
        (queued(indexed_job("w", 2, job="j", annotations={"kueue.x-k8s.io/podset-required-topology": "rack"})), []),
        (queued(indexed_job("w", 2, job="j", within="rack"), "plain"), []),
    ],
)
def test_a_queue_that_assigns_a_topology_unasked_gets_a_warning(manifest, said):
    warnings = Namespace(neighbours=Neighbours()).apply(manifest)
    assert all(text in warning for text, warning in zip(said, warnings, strict=True))


def test_a_queue_that_cannot_be_read_refuses_nothing():
    namespace = Namespace(neighbours=Neighbours(error=ApiError(500, "it is down")))
    [warning] = namespace.apply(queued(indexed_job("w", 2, job="j", within="rack")))
    assert "could not check whether Kueue" in warning


def test_only_a_new_queue_is_read():
    neighbours, plain = Neighbours(), stateful_set("w", 2, job="j")
    namespace = Namespace(plain, neighbours=neighbours)
    namespace.pods(plain)
    assert namespace.apply(queued(stateful_set("w", 3, job="j")), old=queued(plain)) == []
    assert neighbours.reads == 0
    assert namespace.apply(queued(plain), old=queued(plain, "plain"))


@pytest.mark.parametrize(
    ("queue", "rule", "wanted"), [("racked", {}, None), ("racked", RULES[0], "closeknit"), ("plain", {}, "closeknit")]
)
def test_pods_that_come_one_by_one_are_left_to_a_queue_with_a_topology(queue, rule, wanted):
    ordered = {"extra": {"podManagementPolicy": "OrderedReady"}, "annotations": {BY_PARENT: "statefulset"}}
    manifest = queued(stateful_set("w", 2, job="j", **ordered, **rule), queue)
    assert Namespace(manifest, neighbours=Neighbours()).pods(manifest)[0]["spec"].get("schedulerName") == wanted


@pytest.mark.parametrize(
    ("queues", "warns"), [(("a", "a"), True), (("a", "b"), True), (("a", ""), False), (("", "a"), False)]
)
def test_a_job_whose_workloads_are_queued_separately_gets_a_warning(queues, warns):
    keys = {"job": "j", "roles": "chief,worker"}
    namespace = Namespace(queued(indexed_job("c", 1, role="chief", **keys), queues[0]))
    warnings = namespace.apply(queued(indexed_job("w", 2, **keys), queues[1]))
    assert ["Kueue admits Job w and Job c separately" in each for each in warnings] == [True] * warns


def faulty(size=2, *, suspend, is_admitted=False, is_stopping=False, within="rack"):
    """A Job that would be refused now, as one that was applied while the webhook was down."""
    spec = {"nodeSelector": {"flavor": "a"}} if is_admitted else {}
    job = indexed_job("w", size, job="j", within=within, port="none", spec=spec, extra={"suspend": suspend})
    return job | {"metadata": job["metadata"] | {"annotations": {STOPPING: "true"} if is_stopping else {}}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (faulty(suspend=True), faulty(suspend=False, is_admitted=True)),
        (faulty(suspend=False, is_admitted=True), faulty(suspend=True)),
        (faulty(suspend=True, is_admitted=True, is_stopping=True), faulty(suspend=True)),
        (faulty(1, suspend=True, is_admitted=True, is_stopping=True), faulty(2, suspend=True)),
    ],
    ids=["resumed", "suspended and restored at once", "restored", "restored after a partial admission"],
)
def test_no_fault_keeps_kueue_from_resuming_or_restoring_a_job(old, new):
    [warning] = Namespace().apply(new, old=old)
    assert "closeknit.io/port" in warning


@pytest.mark.parametrize("new", [faulty(3, suspend=True), faulty(suspend=False, within="block")])
def test_a_user_s_own_edit_of_a_suspended_job_is_still_refused(new):
    with pytest.raises(DeniedError, match="port"):
        Namespace().apply(new, old=faulty(suspend=True))
