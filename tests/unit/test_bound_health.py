"""What `doctor` and the metrics say of bounds that are broken or not measured, and of missing backups."""

from collections import Counter

import pytest

from sandbox.nodes import node
from tests.builders import pod
from tests.edge_views_support import down, member
from tests.views_support import placed, report, said, snapshot, stored
from webhook.inspection.installation import Installation
from webhook.model.workloads import Ref
from webhook.server.extender import MAX_WORKLOADS, by_workload
from webhook.views.doctor import bounds

OWNER = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": True}
NEAR, FAR = [report("a", 9, b=1)], [report("a", 9, b=40)]


def bound(limit, on, *conditions, name="p", **options):
    made = pod(name, max_delay=limit, spec={"schedulerName": "closeknit"}, **options)
    return placed(stored(made, uid=name), on, *conditions)


def verdicts(check, *pods, **fields):
    return [f"{each.status}: {each.message}" for each in check(snapshot(*map(node, "abc"), *pods, **fields))]


@pytest.mark.parametrize(
    ("limit", "on", "reports", "expected"),
    [
        ("node/a=5ms", "b", NEAR, "ok: They hold for all running pods that have one: 1."),
        ("node/a=5ms", "b", FAR, "fault: Outside their bounds: ml/p (5 ms of node/a: the delay is 40 ms)."),
        (
            "pod/x=5ms",
            "b",
            NEAR,
            "fault: Outside their bounds: ml/p (5 ms of pod/x: the anchor has no pod on a working node).",
        ),
        ("node/a=5ms", "c", NEAR, "warning: These bounds are not measured: ml/p (5 ms of node/a)."),
        ("node/a=5ms", "b", [report("a", 900, b=1)], "warning: These bounds are not measured: ml/p (5 ms of node/a)."),
        ("node/a=5ms", "b", [report("a", 9, b=None)], "warning: These bounds are not measured: ml/p (5 ms of node/a)."),
        ("node/c=5ms", "", NEAR, "warning: These bounds are not measured: ml/p (5 ms of node/c)."),
        ("node/b=5ms", "", FAR, "ok: No running pod has one."),
        ("node/typo=5ms", "", NEAR, "ok: No running pod has one."),
        ("pod/x=5ms", "", NEAR, "ok: No running pod has one."),
        ("node/a=5ms", "deleted", FAR, "ok: No running pod has one."),
    ],
)
def test_doctor_names_a_bound_that_is_broken_or_not_measured(limit, on, reports, expected):
    assert verdicts(bounds.bounds, bound(limit, on), reports=reports) == [expected]


@pytest.mark.parametrize(
    ("kind", "deleted", "expected"),
    [
        ("Deployment", False, "warning: On a node that is down: ml/db-0 (d)."),
        ("StatefulSet", True, "warning: On a node that is down: ml/db-0 (d)."),
        ("Deployment", True, "ok: No running pod has one."),
    ],
)
def test_doctor_names_a_pod_on_a_failed_node_until_it_can_be_replaced(kind, deleted, expected):
    made = member("db", "d", kind=kind, deleted=deleted, max_delay="node/a=5ms")

    assert verdicts(bounds.bounds, down(node("d")), made) == [expected]


def test_a_declared_delay_stands_in_for_a_measurement():
    pods = bound("node/c=5ms", ""), bound("node/c=5ms", "a", name="q")

    assert verdicts(bounds.bounds, *pods, delays={("a", "c"): 1000})[0].startswith("ok")


@pytest.mark.parametrize(
    ("reports", "expected"),
    [(NEAR, "ok"), (FAR, "ml/a (peers: the delay is 40 ms), ml/b"), ([], "not measured: ml/a (5 ms of peers), ml/b")],
)
def test_doctor_judges_a_jobs_peers_together(reports, expected):
    (verdict,) = verdicts(bounds.bounds, *(bound("peers=5ms", on, name=on, job="j") for on in "ab"), reports=reports)

    assert expected in verdict


@pytest.mark.parametrize(
    ("conditions", "options", "expected"),
    [
        ([said("BackedUp", True, "Covered")], {}, "ok: All pods that want backup room have it: 1."),
        (
            [said("BackedUp", False, "NoBackup")],
            {},
            "warning: 1 of 1 that want backup room have none: ml/db-0 (NoBackup).",
        ),
        ([said("BackedUp", False, "BackupUnavailable")], {}, "ml/db-0 (BackupUnavailable)."),
        ([], {}, "ml/db-0 (Arranging)."),
        ([], {"annotations": {"closeknit.io/backup": "false"}}, "ok: No running pod wants any."),
    ],
)
def test_doctor_names_a_pod_that_wants_a_backup_and_has_none(conditions, options, expected):
    made = stored(bound("node/a=5ms", "b", *conditions, name="db-0", **options), ownerReferences=[OWNER])

    (verdict,) = verdicts(bounds.backups, made)

    assert verdict.endswith(expected)


@pytest.mark.parametrize("conditions", [[], [said("BackedUp", True, "Covered")]])
@pytest.mark.parametrize("installation", [Installation(has_scheduler=False), Installation(pods=())])
def test_doctor_does_not_take_a_pods_word_for_its_backup_with_no_extender(conditions, installation):
    made = stored(bound("node/a=5ms", "b", *conditions), ownerReferences=[OWNER])

    (verdict,) = verdicts(bounds.backups, made, installation=installation)

    assert verdict.startswith("warning: No extender runs")


def test_doctor_does_not_count_a_pod_on_a_failed_node_as_backed_up():
    made = member("db", "d", said("BackedUp", True, "Covered"), max_delay="node/a=5ms")

    assert verdicts(bounds.backups, down(node("d")), made) == ["ok: No running pod wants any."]


def series(pods):
    return {tuple(each.labels.values()): each.value for each in by_workload("metric", "", Counter(pods)).samples}


def test_a_metric_names_each_workload_and_is_never_absent():
    assert series({}) == {(): 0}
    assert series({Ref("Deployment", "shop", "till"): 2}) == {(): 0, ("shop", "deployment/till"): 2}


def test_a_metric_has_a_limit_that_keeps_its_sum_and_hides_no_namespace():
    found = series({Ref("Pod", "a", f"p{number}"): 1 for number in range(1000)} | {Ref("StatefulSet", "z", "db"): 3})

    assert (len(found), sum(found.values()), found["z", "statefulset/db"]) == (MAX_WORKLOADS + 1, 1003, 3)
