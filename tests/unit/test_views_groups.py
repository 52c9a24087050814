"""What `explain`, `jobs`, `queue` and `doctor` say of groups."""

from tests.builders import indexed_job, pod, racks
from tests.views_support import placed, pods_of, said, snapshot, stored
from webhook.views.doctor.network import levels
from webhook.views.explain.explaining import explain
from webhook.views.jobs.listing import jobs
from webhook.views.queue import queue
from webhook.views.words import within_text

WAITS = said("Planned", False, "NoDomain", "No rack.")


def job(size, *nodes, name="w", **options):
    """Its first pods are on `nodes`, and the others wait."""
    options = {"job": name, "gpus": 1, "group_within": "rack", "spec": {"schedulerName": "closeknit"}} | options
    made = indexed_job(name, size, **options)
    pods = [
        placed(each, nodes[n]) if n < len(nodes) else placed(each, "", WAITS) for n, each in enumerate(pods_of(made))
    ]
    return [stored(each) for each in (made, *pods)]


def explained(name, *manifests):
    state = snapshot(*manifests)
    return explain(state, next(each for each in state.pods if each.metadata.name == name), ())


def test_a_waiting_job_is_told_the_rack_that_is_nearest_to_a_group_and_only_changes_that_can_be_applied():
    told = explained("w-0", *racks(a=4, b=3), placed(pod("squatter", gpus=1), "b-0"), *job(6, group_size=3))

    assert told.nearest_miss.startswith("The rack b is 1 pod short of a group of 3. Node b-0 has nvidia.com/gpu 0 free")
    assert "set closeknit.io/group-within to block: each group fits in one block now." in told.changes[0]
    assert "run 3 tasks fewer" in told.changes[1]
    assert "so that each group fits in one rack" in told.changes[-1]


def test_a_replaced_task_is_told_of_its_groups_rack():
    squatter = placed(pod("squatter", gpus=1), "b-1")

    told = explained("w-3", *racks(a=3, b=2), squatter, *job(4, "a-0", "a-1", "b-0", group_size=2))

    assert [(entry.count, entry.that) for entry in told.nodes] == [
        (3, "are outside its group's rack"),
        (2, "lack nvidia.com/gpu"),
    ]
    assert told.changes[-1].startswith("Free or add nodes that it may use in its group's rack.")


def test_a_level_that_no_node_has_is_named_by_explain_and_by_doctor():
    manifests = *racks(a=2), *job(2, group_within="example.com/pod", group_size=2)

    told, (verdict,) = explained("w-0", *manifests), levels(snapshot(*manifests))

    assert [(entry.count, entry.that) for entry in told.nodes] == [(2, "have no example.com/pod label")]
    assert "remove closeknit.io/group-within and closeknit.io/group-size: the job fits now" in told.changes[0]
    assert told.changes[-1] == "Give the nodes a example.com/pod label."
    assert "name another level in closeknit.io/group-within" in verdict.fix


def test_a_placed_task_names_the_rule():
    told = explained("w-0", *racks(a=2), *job(2, "a-0", "a-1"))

    assert told.why.endswith("closeknit.io/group-within keeps this task's group in one rack.")


def test_jobs_and_the_queue_show_the_rule_and_who_is_in_the_way_of_a_group():
    state = snapshot(
        *racks(a=3, b=2),
        placed(pod("squatter", gpus=1), "b-0"),
        *job(4, group_size=2, within="block"),
        *job(9, name="x"),
    )

    assert [within_text(each.within, each.groups) for each in jobs(state)] == ["block,rack/2", "rack/group"]
    assert [(each.groups[0].size, [holder.name for holder in each.holders]) for each in queue(state)] == [
        (2, ["pod ml/squatter"]),
        (None, []),
    ]
