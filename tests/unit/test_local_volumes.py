"""A node gets no more of a job's pods than it has free local volumes for."""

import pytest

from tests.builders import RACK, pod, racks
from tests.rules_support import cache_of, info, mount
from tests.volumes_support import free_volume, open_claim, storage_class
from webhook.model.meta import typed
from webhook.model.volumes import StorageClass
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.diagnosis import diagnose
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.podgroup.members import _like
from webhook.scheduling.waits import Cause

A, B = "r1-0", "r1-1"
ONE_EACH = [free_volume("a", A), free_volume("b", B)]


def at_home(made):
    return made | {"metadata": made["metadata"] | {"namespace": "one"}}


def cluster(volumes, claims):
    """Two nodes, of which the first has capacity for three pods and the second for two."""
    nodes = [racks(gpus=3, r1=2)[0], racks(gpus=2, r1=2)[1]]
    cache = cache_of([*nodes, *volumes, *map(at_home, claims)])
    cache.volumes.static_classes.add("local")
    return cache


def task(name, claim):
    made = at_home(pod(name, job="j", gpus=1, spec={"volumes": [mount(claim)]}))
    made["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "w", "controller": True}]
    return info(made)


def placed(cache, pods):
    nodes = FitProblem(cache, pods).place(pods, Snapshot(cache))
    return nodes and sorted(nodes.values())


@pytest.mark.parametrize(
    ("volumes", "claims", "nodes"),
    [
        (ONE_EACH, [{}, {}], [A, B]),
        (ONE_EACH, [{}, {}, {}], None),
        ([*ONE_EACH, free_volume("c", B)], [{}, {}, {}], [A, B, B]),
        ([], [{}], None),
        ([*ONE_EACH, free_volume("c", A, size="2Gi")], [{"size": "2Gi"}, {}], [A, A]),
        ([free_volume("a", A, size="2Gi"), free_volume("b", B)], [{"size": "2Gi"}, {}], [A, B]),
        ([free_volume("a", A, labels={"k": "v"}), ONE_EACH[1]], [{"selector": {"matchLabels": {"k": "v"}}}], [A]),
        (ONE_EACH, [{"size": "2Gi"}], None),
        (ONE_EACH, [{"volumeMode": "Block"}], None),
        (ONE_EACH, [{"accessModes": ["ReadWriteMany"]}], None),
        ([free_volume("a", A, of="other")], [{}], None),
        ([free_volume("a", A, claimRef={"namespace": "two", "name": "c0"})], [{}], None),
        # The rest are left to kube-scheduler, so they get the smaller node.
        ([free_volume("b", B, claimRef={"namespace": "one", "name": "c0"})], [{}], [B]),
        ([free_volume("a", A, of="dynamic")], [{"of": "dynamic"}] * 2, [B, B]),
        (ONE_EACH, [{"volumeName": "x"}, {"volumeName": "y"}], [B, B]),
        ([free_volume("a", "r1", key=RACK)], [{}, {}], [B, B]),
    ],
)
def test_a_node_gets_no_more_claims_than_it_has_free_volumes_that_suit(volumes, claims, nodes):
    cache = cluster(volumes, [open_claim(f"c{n}", **options) for n, options in enumerate(claims)])

    assert placed(cache, [task(f"w-{n}", f"c{n}") for n in range(len(claims))]) == nodes


def test_pods_that_share_a_claim_need_no_volume_each():
    assert placed(cluster(ONE_EACH, [open_claim("c")]), [task("w-0", "c"), task("w-1", "c")]) == [B, B]


def test_a_pod_that_is_planned_has_taken_a_volume():
    cache = cluster(ONE_EACH, [open_claim("c0"), open_claim("c1")])
    cache.usage.plan(task("w-0", "c0"), B)

    assert placed(cache, [task("w-1", "c1")]) == [A]


@pytest.mark.parametrize(("kept", "fits"), [([], False), ([open_claim("data-w-2", volumeName="x")], True)])
def test_a_pod_to_come_needs_a_volume_unless_its_claim_has_kept_one(kept, fits):
    cache = cluster(ONE_EACH, [open_claim("data-w-0"), open_claim("data-w-1"), *kept])
    pods = [task("w-0", "data-w-0"), task("w-1", "data-w-1")]

    assert bool(placed(cache, [*pods, _like(pods[0], 2)])) == fits


@pytest.mark.parametrize(("size", "cause"), [(3, Cause.NO_LOCAL_VOLUMES), (6, Cause.NO_CAPACITY_FOR_JOB)])
def test_volumes_are_the_reason_only_if_there_is_capacity(size, cause):
    cache = cluster(ONE_EACH, [open_claim(f"c{n}") for n in range(size)])
    pods = [task(f"w-{n}", f"c{n}") for n in range(size)]

    assert diagnose(FitProblem(cache, pods), pods, Snapshot(cache)).cause is cause


@pytest.mark.parametrize("options", [{}, {"provisioner": "disks.test"}, {"mode": "Immediate"}])
def test_only_a_class_with_no_provisioner_that_binds_at_first_use_is_counted(options):
    assert typed(storage_class("c", **options), StorageClass).is_static == (not options)
