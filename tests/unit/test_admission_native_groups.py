"""Who places a pod of a native PodGroup, and who hears of a conflict."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from tests.builders import indexed_job, pod, stateful_set
from tests.neighbours_support import Neighbours, made_by
from tests.training_support import DeniedError, Namespace, env
from webhook.cluster.neighbours import LiveNeighbours
from webhook.model.meta import typed

BASIC = {"schedulingPolicy": {"basic": {}}}
RACKED = BASIC | {"schedulingConstraints": {"topology": [{"key": "rack"}]}}
IN_GROUP = {"job": "j", "spec": {"schedulingGroup": {"podGroupName": "g"}}}
STOCK = "default-scheduler"


def gang(count):
    return {"schedulingPolicy": {"gang": {"minCount": count}}}


def namespace_with(spec, scheduler=None, **meta):
    return Namespace(neighbours=Neighbours(spec and {"metadata": meta, "spec": spec}, scheduler))


@pytest.mark.parametrize(
    ("spec", "others", "rule", "wanted"),
    [
        (BASIC, None, {}, "closeknit"),
        (gang(2) | {"schedulingConstraints": None}, None, {}, "closeknit"),
        (None, None, {}, "closeknit"),
        (RACKED, None, {}, STOCK),
        (RACKED, "closeknit", {}, "closeknit"),
        (BASIC, STOCK, {}, STOCK),
        (RACKED, STOCK, {"within": "rack"}, "closeknit"),
    ],
    ids=["basic", "gang", "missing", "topology", "made after its first pod", "shared", "a hard rule"],
)
def test_a_pod_goes_to_the_scheduler_of_its_group_and_is_never_refused(spec, others, rule, wanted):
    namespace, job = namespace_with(spec, others), indexed_job("w", 2, **IN_GROUP, **rule)
    namespace.store(job)
    for made in namespace.pods(job):
        assert (made["spec"].get("schedulerName", STOCK), env(made)["JOB_SIZE"]) == (wanted, "2")


def test_a_group_that_a_job_made_for_itself_costs_each_pod_one_read():
    namespace, job = namespace_with(BASIC, ownerReferences=[{"uid": "w"}]), indexed_job("w", 2, **IN_GROUP)
    namespace.store(job)
    assert [made["spec"]["schedulerName"] for made in namespace.pods(job)] == ["closeknit"] * 2
    assert namespace.neighbours.reads == 2


@pytest.mark.parametrize(
    ("manifest", "who"),
    [
        (stateful_set("w", 2, within="rack", **IN_GROUP), "PodGroup 'g'"),
        (pod("w", within="rack", **IN_GROUP), "PodGroup 'g'"),
        (indexed_job("w", 2, job="j", within="rack", extra={"scheduling": RACKED}), "the Job's spec.scheduling"),
    ],
)
def test_a_hard_rule_beside_a_native_topology_is_refused_to_the_user_only(manifest, who):
    with pytest.raises(DeniedError, match=f"within cannot be enforced, because {who} places the pod by topology"):
        namespace_with(RACKED).apply(manifest)
    assert namespace_with(RACKED).apply(made_by("Operator", manifest)) == []
    assert namespace_with(RACKED).apply(manifest, old=manifest) == []


def test_an_update_that_adds_a_hard_rule_is_refused():
    with pytest.raises(DeniedError, match="within cannot be enforced"):
        namespace_with(RACKED).apply(stateful_set("w", 2, within="rack", **IN_GROUP), stateful_set("w", 2, **IN_GROUP))


@pytest.mark.parametrize(
    ("spec", "others", "options", "said"),
    [
        (BASIC, None, {"within": "rack"}, None),
        (gang(2), "closeknit", {"within": "rack"}, None),
        (gang(1), None, {"all_or_nothing": "false"}, None),
        (gang(3), None, {"roles": "chief,worker"}, None),
        (RACKED, STOCK, {}, "closeknit gives them only their variables"),
        (None, None, {}, "does not exist yet"),
        (gang(1), None, {}, "has minCount 1, but its 2 tasks need each other"),
        (gang(3), None, {}, "the others need schedulerName: closeknit"),
        (BASIC, STOCK, {}, "closeknit will not place these either"),
        (BASIC, STOCK, {"within": "rack"}, "Kubernetes will schedule no more of them"),
    ],
)
def test_warnings(spec, others, options, said):
    warnings = namespace_with(spec, others).apply(indexed_job("w", 2, **IN_GROUP, **options))
    assert [said in warning for warning in warnings] == [True] * bool(said)


@pytest.mark.parametrize("scheduling", [BASIC, gang(2), {"schedulingPolicy": {"gang": {}}}])
def test_a_job_s_own_gang_goes_with_a_hard_rule(scheduling):
    assert Namespace().apply(indexed_job("w", 2, job="j", within="rack", extra={"scheduling": scheduling})) == []


def test_a_group_s_scheduler_is_that_of_its_live_pods_and_a_burst_lists_them_once():
    """The sandbox's API server drops spec.schedulingGroup, so this list is made up."""

    def member(group, scheduler, phase="Running"):
        spec = {"schedulingGroup": group and {"podGroupName": group}, "schedulerName": scheduler}
        return {"spec": spec, "status": {"phase": phase}}

    def get(path, kind, query):
        lists.append(path)
        return msgspec.json.decode(json.dumps({"metadata": {}, "items": pods}), type=kind)

    pods, lists = [member(None, "a"), member("other", "b"), member("g", "c", "Succeeded")], []
    neighbours = LiveNeighbours(SimpleNamespace(get=get), clock=lambda: 0)
    assert neighbours.scheduler_of_group("ml", "g") is None
    pods.append(member("g", STOCK))
    assert [neighbours.scheduler_of_group("ml", "g") for _ in range(3)] == [STOCK] * 3
    assert lists == ["/api/v1/namespaces/ml/pods"] * 2


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1"])
def test_a_topology_is_found_in_a_group_or_around_it_in_any_version(version):
    root = f"/apis/scheduling.k8s.io/{version}/namespaces/ml"
    specs = {
        f"{root}/podgroups/basic": BASIC,
        f"{root}/podgroups/racked": RACKED,
        f"{root}/podgroups/inner": BASIC | {"parentCompositePodGroupName": "outer"},
        f"{root}/compositepodgroups/outer": RACKED,
        f"{root}/podgroups/looped": BASIC | {"parentCompositePodGroupName": "loop"},
        f"{root}/compositepodgroups/loop": BASIC | {"parentCompositePodGroupName": "loop"},
    }
    client = SimpleNamespace(find=lambda path, kind: typed({"spec": specs[path]}, kind) if path in specs else None)
    wanted = {"basic": False, "racked": True, "inner": True, "looped": False, "missing": None, "..": None}

    found = {name: LiveNeighbours(client).pod_group("ml", name) for name in wanted}

    assert {name: group and group.spec.has_topology for name, group in found.items()} == wanted
