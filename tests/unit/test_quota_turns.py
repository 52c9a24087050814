"""Whose turn it is at a ResourceQuota."""

import dataclasses
import random

import pytest

from tests.builders import GPU, deployment, indexed_job, plain_job, pod, stateful_set
from tests.quota_support import GPUS, NOW, Team, limit_range, quota, stamp
from tests.slow import seeds
from tests.training_support import pods_of
from webhook.model import keys
from webhook.model.resources import total
from webhook.model.workloads import SCHEDULED_TIME
from webhook.training.quota import stalls
from webhook.training.quota.notes import RETRY_SECONDS, SETTLE_SECONDS, Notes
from webhook.training.quota.recounts import Recounts
from webhook.training.quota.turns import Expected, Turns

URGENT = {"priorityClassName": "urgent"}


def job(name, size, **options):
    return indexed_job(name, size, **{"job": name, "gpus": 1} | options)


def test_jobs_that_each_fit_go_oldest_first_and_the_rest_are_told_who_holds_the_quota():
    team = Team(quota(4)).add(job("c", 4)).add(job("b", 4)).add(job("a", 4))

    assert team.allowed() == {"c": 4}
    assert team.reason("b") == (
        f"Waiting for ResourceQuota q: the job needs {GPUS} 4, and the limit is 4. The quota is held by job c (4)."
    )


def test_priority_comes_before_age_but_takes_nothing_from_a_job_that_has_all_its_pods():
    assert Team(quota(4)).add(job("old", 4), 3).add(job("new", 4, spec=URGENT)).allowed() == {"new": 4}
    team = Team(quota(4)).add(job("old", 4), 4).add(job("new", 4, spec=URGENT))
    assert (team.allowed(), team.released()) == ({}, {})


def test_of_two_jobs_of_one_second_the_one_that_has_begun_goes_on():
    assert Team(quota(4)).add(job("a", 4), created=1).add(job("b", 4), 1, created=1).allowed() == {"b": 3}


def test_a_split_is_repaired_from_the_back_and_only_as_far_as_needed():
    team = Team(quota(6)).add(job("a", 4), 2).add(job("b", 4), 2).add(job("c", 4), 2)

    assert (team.allowed(), team.released()) == ({"a": 2}, {"c": 2})
    assert team.turns().releases[0].reason == f"job a needs their {GPUS} of ResourceQuota q"


def test_no_pod_is_deleted_for_a_job_that_could_not_start_anyway():
    team = Team(quota(4)).make(pod("notebook", gpus=1)).add(job("a", 4), 1).add(job("b", 4), 2)

    assert (team.allowed(), team.released()) == ({}, {})
    assert "held by Pod notebook (1)" in team.reason("a")


def test_a_job_that_can_never_fit_says_so_and_blocks_nobody():
    team = Team(quota(4)).add(job("huge", 5), 3).add(job("small", 4))

    assert (team.allowed(), team.released()) == ({"small": 4}, {"huge": 3})
    assert f"needs {GPUS} 5, and the limit is 4. It cannot start until the quota is raised" in team.reason("huge")


def test_a_small_job_passes_while_an_earlier_job_is_in_the_large_ones_way():
    assert Team(quota(4)).add(job("first", 2), 2, bound=True).add(job("large", 4)).add(job("s", 1)).allowed() == {
        "s": 1
    }


def test_nobody_passes_once_only_later_jobs_are_in_the_large_ones_way():
    team = Team(quota(4)).add(job("large", 4)).add(job("passed", 1), 1, bound=True).add(job("small", 1))

    assert team.allowed() == {}
    assert "The rest is kept for job large, which is ahead in line." in team.reason("small")


@pytest.mark.parametrize("how", ["finishing", "terminating", "deleted", "suspended"])
def test_nobody_passes_while_the_holder_is_on_its_way_out(how):
    team, first = Team(quota(4)), job("first", 4, extra={"suspend": how == "suspended"})
    if how in ("finishing", "suspended"):
        team.add(first, status={"succeeded": 2})
    for raw in pods_of(first)[:2]:
        team.make(raw, bound=True, deletionTimestamp=stamp(NOW + 9) if how == "terminating" else None)

    assert team.add(job("large", 4)).add(job("small", 1)).allowed() == {}


def test_a_pod_that_is_stuck_terminating_is_charged_only_as_long_as_kubernetes_does():
    def allowed(deleted):
        stuck = {"deletionTimestamp": stamp(deleted), "deletionGracePeriodSeconds": 30}
        return Team(quota(1)).make(pod("p", gpus=1), bound=True, **stuck).add(job("a", 1)).allowed()

    assert (allowed(NOW - 29), allowed(NOW - 31)) == ({}, {"a": 1})


@pytest.mark.parametrize("sign", ["running", "failed", "terminating", "between attempts", "between waves"])
def test_a_job_that_is_underway_keeps_its_share_from_a_more_urgent_one(sign):
    team, first = Team(quota(4)).add(job("urgent", 2, spec=URGENT)), job("first", 4)
    stored = {keys.JOB_STATUS: '{"attempt":1,"uid":"first"}'} if sign == "between attempts" else None
    if sign == "between waves":
        team.add(job("first", 8, extra={"parallelism": 4}), status={"succeeded": 4})
    else:
        team.add(first, int(sign == "running"), bound=True, annotations=stored)
    if sign == "failed":
        team.make(pods_of(first)[0], bound=True, phase="Failed")
    for raw in pods_of(first) if sign == "terminating" else ():
        team.make(raw, bound=True, deletionTimestamp=stamp(NOW + 9))

    assert list(team.allowed()) == ["first"]


def test_a_namesakes_pods_are_not_the_jobs_own():
    old = pods_of(job("a", 2))[0]
    old["metadata"]["ownerReferences"][0]["uid"] = "earlier"

    assert "held by Job a (1)" in Team(quota(2)).make(old, bound=True).add(job("a", 2)).reason("a")


def test_all_of_a_jobs_workloads_share_one_turn():
    team = Team(quota(4))
    for name in "ab":
        shared = {"job": name, "roles": "chief,worker,ps=1", "gpus": 1}
        team.add(plain_job(f"{name}-chief", role="chief", **shared), 1)
        team.add(stateful_set(f"{name}-w", 2, **shared))
        team.add(deployment(f"{name}-ps", role="ps", **shared))

    assert (team.allowed(), team.released()) == ({"a-w": 2, "a-ps": 1}, {"b": 1})
    assert team.reason("b-w") == team.reason("b-ps")


def test_an_incomplete_job_gets_only_what_is_left_over():
    lone = job("lone", 2, roles="chief,worker")

    assert Team(quota(4)).add(lone).allowed() == {"lone": 2}
    assert Team(quota(4)).add(lone, 2).add(job("b", 4)).released() == {"lone": 2}
    assert "last in line, because no workload provides the role chief" in (
        Team(quota(4)).add(lone).add(job("b", 4)).reason("lone")
    )
    assert Team(quota(4)).add(job("huge", 5), 3).add(lone).released() == {}


def test_a_later_tick_that_shares_a_workload_gives_way_to_the_current_one():
    shared = {"job": "nightly", "roles": "worker,ps", "gpus": 1}
    team = Team(quota(3)).add(stateful_set("ps", 1, role="ps", **shared), 1, bound=True)
    for name, day in (("monday", 0), ("tuesday", 86400)):
        team.add(indexed_job(name, 2, **shared), 1, annotations={SCHEDULED_TIME: stamp(day)})

    assert (team.allowed(), team.released()) == ({"monday": 1}, {"nightly": 1})
    assert "it is not the job's current run" in team.reason("tuesday")


def test_a_suspended_job_blocks_nobody():
    team = Team(quota(4)).add(job("a", 4, extra={"suspend": True})).add(job("b", 4))

    assert (team.allowed(), team.turns().refused) == ({"b": 4}, {})


def test_a_job_that_the_quota_would_refuse_outright_blocks_nobody():
    team = Team(quota({"requests.cpu": 8, "pods": 2})).add(job("vague", 2)).add(job("b", 2, cpu=1))

    assert team.allowed() == {"b": 2}
    assert "a container of Job vague does not specify requests.cpu" in team.reason("vague")


def test_a_job_that_has_stalled_goes_to_the_back():
    team = Team(quota(4)).add(job("a", 4)).add(job("b", 4))

    assert team.allowed(stalled=["a"]) == {"b": 4}
    assert "it created no pod when it was first in line" in team.reason("a", stalled=["a"])


def test_pods_that_start_one_by_one_take_what_there_is_but_not_a_kept_share():
    elastic = job("e", 9, all_or_nothing="false")

    assert Team(quota(4)).add(elastic).allowed() == {"e": 4}
    assert Team(quota(4)).add(job("a", 3)).add(elastic).allowed() == {"a": 3, "e": 1}
    team = Team(quota(4)).add(job("a", 4)).add(elastic, 1, bound=True)
    assert (team.allowed(), team.released()) == ({}, {})


def test_each_quota_has_its_own_line():
    urgent = {"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]}}
    team = Team(quota(2, "few", **urgent), quota({"pods": 5}, "all"))
    team.add(job("a", 2, spec=URGENT)).add(job("b", 2, spec=URGENT)).add(job("c", 3)).add(job("d", 1))

    assert team.allowed() == {"a": 2, "c": 3}
    assert ("ResourceQuota few" in team.reason("b"), "ResourceQuota all" in team.reason("d")) == (True, True)


def test_a_limit_ranges_defaults_count():
    team = Team(quota({"limits.memory": "6Gi"}), ranges=[limit_range(default={"memory": "2Gi"})])

    assert "needs limits.memory 4Gi, and the limit is 6Gi" in team.add(job("a", 2)).add(job("b", 2)).reason("b")


def test_a_finished_pod_counts_only_as_a_stored_one():
    def team(hard):
        return Team(quota(hard)).make(pod("done", gpus=1), bound=True, phase="Succeeded").add(job("a", 2))

    assert team({"pods": 2, GPUS: 2}).allowed() == {"a": 2}
    assert "held by finished pods (1)" in team({"count/pods": 2}).reason("a")


def test_a_pod_shows_what_other_webhooks_add_even_just_after_it_has_gone():
    team, injected = Team(quota(4)).add(job("a", 4)).add(job("b", 4)), pods_of(job("a", 4))[0]
    injected["spec"]["containers"].append({"name": "sidecar", "resources": {"limits": {GPU: 1}}})

    assert team.make(injected).allowed() == {"b": 4}
    team.departed, team.pods = list(team.pods.values()), {}
    assert team.allowed() == {"b": 4}


def test_a_job_has_its_turn_while_the_quotas_status_is_behind():
    def turns(used):
        return Team(quota(4) | {"status": {"hard": {GPUS: 4}, "used": {GPUS: used}}}).add(job("a", 4), 1).turns()

    assert (len(turns(2).allowed), turns(2).expected, turns(1).lagging) == (1, {}, {})
    assert f"still counts {GPUS} 2 of 4 as used, and the job needs 3 more" in next(iter(turns(2).lagging.values()))


def test_one_idle_pod_is_deleted_if_a_recount_would_let_the_job_start():
    def recounts(*others, bound=False):
        team = Team(quota(4) | {"status": {"hard": {GPUS: 4}, "used": {GPUS: 4}}}).add(job("a", 4), 3, bound=bound)
        for other in others:
            team.add(other, 1)
        return team.turns().recounts

    wanted, timer = recounts(), Recounts()

    assert [len(release.pods) for release in wanted.values()] == [1]
    assert recounts(bound=True) == recounts(job("b", 4)) == {}
    assert [now for now in range(20) if timer.due(wanted, now)] == [2, 7, 16]


def test_a_workload_that_makes_no_pod_after_its_wait_is_woken_once_more():
    notes, stored, written = Notes(), "wait", []
    for now in range(20):
        workload = Team().add(job("a", 1), annotations={keys.QUOTA_WAIT: stored}).workloads["a"]
        for _, stored in notes.due(Turns(allowed={workload.ref: 1}), [workload], {}, now):
            written.append((now, stored))

    assert written == [(0, ""), (RETRY_SECONDS, "wait"), (RETRY_SECONDS + 1, "")]


@pytest.mark.parametrize(("is_underway", "seconds"), [(False, stalls.TURN_SECONDS), (True, stalls.UNDERWAY_SECONDS)])
def test_a_job_stalls_only_without_progress_and_only_for_a_while(is_underway, seconds):
    found = stalls.Stalls()

    def after(now, pods=None):
        found.observe({} if pods is None else {"a": Expected(pods, is_underway)}, now)
        return set(found.jobs)

    assert [after(0, 0), after(seconds, 1), after(2 * seconds - 1, 1)] == [set()] * 3
    assert after(2 * seconds, 1) == after(2 * seconds + stalls.ASIDE_SECONDS - 1) == {"a"}
    assert after(2 * seconds + stalls.ASIDE_SECONDS) == set()


@pytest.mark.parametrize(
    ("stored", "state", "at_once", "later"),
    [
        ("", "refused", ["new"], ["new"]),
        ("", "refused a moment ago", ["new"], []),
        ("", "lagging", [], ["new"]),
        ("old", "refused", [], ["new"]),
        ("new", "refused", [], []),
        ("old", "allowed", [""], [""]),
        ("", "allowed", [], []),
    ],
)
def test_a_wait_is_stored_at_once_and_reworded_only_when_it_has_settled(stored, state, at_once, later):
    workload = Team().add(job("a", 1), annotations={keys.QUOTA_WAIT: stored}).workloads["a"]
    said, notes = {workload.ref: "new"}, Notes()
    turns = Turns(refused=said if state == "refused" else {}, lagging=said if state == "lagging" else {})

    first = notes.due(turns, [workload], said if state == "refused a moment ago" else {}, 0)
    second = notes.due(turns, [workload], {}, SETTLE_SECONDS)

    assert ([text for _, text in first], [text for _, text in second]) == (at_once, later)


class Busy(Team):
    """With controllers that make one pod at a time, in any order, and a quota plugin."""

    def own(self, name):
        return [made for made in self.pods.values() if made.owner.name == name]

    def create(self, name):
        """Returns whether the quota took the pod."""
        before, limits = dict(self.pods), self.limits()
        self.make(pods_of(self.manifests[name])[0])
        used = total(limits.cost(made.charge) for made in self.pods.values())
        if any(units > limits.hard[key] for key, units in used.items()):
            self.pods = before
        return len(self.pods) > len(before)

    def settle(self, rng):
        """Returns the jobs that have all their pods, which then get nodes."""
        for _ in range(500):
            turns = self.turns()
            doomed = [made for release in turns.releases for made in release.pods]
            assert not any(made.has_node for made in doomed)
            assert turns.allowed or not doomed, "a pod is deleted only for a job that then starts"
            if doomed and rng.random() < 0.5:
                del self.pods[rng.choice(doomed).uid]
            elif turns.allowed:
                assert self.create(rng.choice(list(turns.allowed)).name) or doomed
            else:
                whole = [name for name, workload in self.workloads.items() if len(self.own(name)) == workload.size]
                self.pods |= {p.uid: dataclasses.replace(p, has_node=True) for name in whole for p in self.own(name)}
                return whole
        raise AssertionError("the jobs keep taking the quota from each other")

    def finish(self, name):
        self.pods = {uid: made for uid, made in self.pods.items() if made.owner.name != name}
        del self.workloads[name]


@pytest.mark.parametrize("seed", seeds(300, 30))
def test_from_any_split_every_job_that_fits_gets_to_run(seed):
    rng = random.Random(seed)
    gpus, pods = rng.randint(2, 10), rng.randint(2, 8)
    team, fitting = Busy(quota(gpus), quota({"pods": pods}, "count")), set()
    for name in "abcdef":
        size, each = rng.randint(1, 5), rng.randint(0, 2)
        team.add(job(name, size, gpus=each, spec=rng.choice([{}, URGENT])), created=rng.randint(0, 3))
        fitting |= {name} if size * each <= gpus and size <= pods else set()
    for name in rng.choices("abcdef", k=12):
        if len(team.own(name)) < team.workloads[name].size:
            team.create(name)

    done = set()
    while running := team.settle(rng):
        done.add(name := rng.choice(running))
        team.finish(name)

    assert done == fitting


@pytest.mark.parametrize("seed", seeds(100, 10))
def test_no_stream_of_small_jobs_starves_a_large_one(seed):
    rng = random.Random(seed)
    team = Busy(quota(6)).add(job("first", 3), 3, bound=True).add(job("large", rng.randint(4, 6)))

    for serial in range(7):  # the first job, and then at most six that have passed
        team.add(job(f"small-{serial}", rng.randint(1, 2))).add(job(f"tiny-{serial}", 1))
        running = team.settle(rng)
        if "large" in running:
            break
        team.finish(running[0])

    assert "large" in team.settle(rng)
