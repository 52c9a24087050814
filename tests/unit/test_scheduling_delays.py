"""Answers about delay are kept between changes. They must stay right, and a change must cost only what it touches."""

import dataclasses
import random
from collections import Counter
from itertools import combinations, count

import pytest
from msgspec.structs import replace

from tests.builders import template
from tests.slow import seeds
from webhook.extender.own_pods import placeholder_pod
from webhook.model import keys
from webhook.model.measurements import STALE_SECONDS, Reading, Report
from webhook.model.meta import typed
from webhook.model.objects import Service
from webhook.model.pods import Pod
from webhook.placement.delays import Delays
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import pod_info
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover import backups
from webhook.scheduling.failover.needs import Needs
from webhook.scheduling.failover.violations import violations
from webhook.scheduling.queue.queue import SchedulingQueue
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings

BLOCK, RACK = "topology.gke.io/cluster", "topology.gke.io/rack"
FIELDS = {
    keys.BACKUP_CONDITION: "backed_up",
    keys.REPLACEMENT_CONDITION: "replacement",
    keys.BOUNDS_CONDITION: "within_bounds",
}


class Scene:
    """A scheduler that is fed by hand. Placeholders are bound, and status writes come back, at once."""

    def __init__(self, table=()):
        self.now = 1000.0
        self.scheduler = Scheduler(Settings(namespace="closeknit", delays=dict(table)), self)
        self.cache = self.scheduler.cache
        self.pods, self.selector, self.events = {}, None, []
        self._serials = count()
        self.scheduler.resume()

    def monotonic(self):
        return self.now - 900

    def time(self):
        return self.now

    def node(self, name, labels=(), down=False):
        capacity = {"cpu": 10**12, "memory": 10**15, "pods": 10**6}
        self.scheduler.see_node(None, NodeInfo(name, dict(labels), (), capacity, down))

    def report(self, name, **delays):
        peers = {peer: Reading(peer, "silent" if delay is None else "live", delay) for peer, delay in delays.items()}
        self.scheduler.see_node_delay(name, Report(name, "", self.now, peers))

    def select(self, app):
        self.selector = {"app": app}
        self.scheduler.see_service("ns", "front", typed({"spec": {"selector": self.selector}}, Service))

    def pod(self, app, node="", labels=(), **options):
        made = template(cpu="100m", labels={"app": app, "pod-template-hash": "h", **dict(labels)}, **options)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-h", "controller": True}
        made["metadata"] |= {"name": f"{app}-{next(self._serials)}", "namespace": "ns", "ownerReferences": [owner]}
        made["spec"]["schedulerName"] = keys.SCHEDULER if labels or options else "default-scheduler"
        return self._add(made, node)

    def _add(self, made, node):
        made["metadata"]["uid"] = made["metadata"]["name"]
        return self.put(pod_info(typed(made | {"spec": made["spec"] | {"nodeName": node}}, Pod)))

    def put(self, pod):
        self.scheduler.see_pod(self.pods.get(pod.uid), pod)
        self.pods[pod.uid] = pod
        return pod

    def delete(self, pod):
        self.scheduler.see_pod(self.pods.pop(pod.uid), None)

    def run(self, steps=8):
        for _ in range(steps):
            self.now += 0.25
            self.scheduler.step()
            actions = self.scheduler.actions()
            for placeholder in actions.additions:
                made = placeholder_pod(placeholder, "pause", [])
                self._add(made | {"metadata": made["metadata"] | {"namespace": "closeknit"}}, placeholder.node)
            for pod in actions.removals:
                self.delete(pod)
            for update in filter(None, map(self.scheduler.status_update, self.scheduler.take_stale_statuses())):
                self.scheduler.status_written(update)
                self.events += [update.event.reason] if update.event else []
                if update.topic in FIELDS and (pod := self.pods.get(update.pod.uid)):
                    self.put(replace(pod, scheduling=replace(pod.spec, **{FIELDS[update.topic]: update.record})))

    def backup(self, pod):
        record = self.pods[pod.uid].spec.backed_up
        return record.node if record.status == "True" else ""


def in_blocks(nodes):
    """Blocks of 50 nodes: 0.2 ms inside one, and 2 ms between two."""
    blocks = [f"b{number}" for number in range(nodes // 50)]
    scene = Scene({(one, other): 200 if one == other else 2000 for one in blocks for other in blocks})
    for number in range(nodes):
        scene.node(f"n{number}", {BLOCK: f"b{number // 50}"})
    return scene


@pytest.fixture
def work(monkeypatch):
    """Counts look-ups of a delay, requeued pod groups and calls of the backup solver."""
    counts = Counter()

    def counted(owner, name, label):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: counts.update([label]) or real(*args))

    counted(Delays, "between", "lookups")
    counted(SchedulingQueue, "add", "requeues")
    counted(backups, "assign", "solves")
    return counts


NAMES = [f"n{number}" for number in range(14)]
BOUNDS = ["node/n0=3ms", "node/n1=4ms,deployment/db=5ms", "deployment/db=2ms", "deployment/db=4ms", "service/front=3ms"]


def random_table(rng):
    names = rng.choice([[], ["b0", "b1"], ["b0", "b1", "r0", "r1", "b0/r1", "n0", "n2"], NAMES])
    return {(one, other): rng.randint(1, 6) * 1000 for one in names for other in names if rng.random() < 0.6}


def change_something(scene, rng, departed):
    name, others = rng.choice(NAMES), rng.sample(NAMES, 5)
    pods = [pod for pod in scene.pods.values() if pod.namespace == "ns"]
    match rng.choice(["node", "node", "gone", "report", "report", "report", "db", "db", "client", "pod", "other"]):
        case "node":
            labels = {BLOCK: f"b{rng.randrange(2)}", RACK: f"r{rng.randrange(2)}"}
            labels[f"rtt-{rng.randint(1, 6)}"] = "_".join(others[:2])
            scene.node(name, (item for item in labels.items() if rng.random() < 0.7), down=rng.random() < 0.15)
        case "gone" if name in scene.cache.nodes:
            departed[name] = scene.cache.nodes[name]
            scene.scheduler.see_node(departed[name], None)
        case "report":
            scene.report(name, **{peer: rng.choice([None, *range(500, 6000, 500)]) for peer in others})
        case "db":
            scene.pod("db", name, max_delay=rng.choice(BOUNDS))
        case "client" if rng.random() < 0.4:
            scene.pod("task", name, job="j", max_delay="peers=5ms")
        case "client":
            scene.pod("web", name, labels={f"delay_{rng.choice(['db', 'n3'])}": "3"})
        case "pod" if pods:
            pod = rng.choice(pods)
            altered = [replace(pod, terminating=True), replace(pod, labels=pod.labels | {"app": "web"})]
            scene.delete(pod) if rng.random() < 0.6 else scene.put(rng.choice(altered))
        case "other":
            scene.select(rng.choice(["db", "web"]))
            scene.now += rng.choice([0, STALE_SECONDS / 2])
            scene.scheduler.see_node_delay(name, None)


def built_afresh(scene, departed):
    cache = ClusterCache(scene.cache.settings)
    for name, node in departed.items():
        cache.set_node(name, node)
        cache.set_node(name, None)
    for name, node in scene.cache.nodes.items():
        cache.set_node(name, node)
    for name, report in scene.cache.delays.reports.items():
        cache.delays.set_report(name, report, scene.monotonic(), scene.now)
    for pod in scene.cache.bound_in("ns").values():
        cache.move_pod(None, pod)
    cache.anchors.set_selector("ns", "front", scene.selector)
    return cache


def least(cache, node, anchors):
    return min((delay for anchor in anchors if (delay := cache.delays.between(node, anchor)) is not None), default=None)


def plain(need):
    return dataclasses.replace(need, companions=[each.uids for each in need.companions])


def breaks_ties_alike(pod, one, other):
    """A backup serves the nearest few of an anchor's pods, and of several that are equally near any will do."""
    places = [frozenset(each.node for each in one.anchors.of(b, "ns").pods) for b in pod.spec.intent.anchored]
    rankings = [[cache.delays.nearest(nodes).ranking(pod.node) for nodes in places] for cache in (one, other)]
    delays = [[[delay for delay, _ in ranking] for ranking in each] for each in rankings]
    assert delays[0] == delays[1]
    return rankings[0] == rankings[1]


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_kept_answers_equal_those_of_a_new_cache_and_of_brute_force(seed, monkeypatch):
    monkeypatch.setattr("webhook.placement.cover.solver._STEPS", 100)
    monkeypatch.setattr("webhook.placement.cover.solver._STEPS_PER_NEWCOMER", 100)
    rng, departed = random.Random(seed), {}
    scene = Scene(random_table(rng))
    kept, failover = scene.cache, scene.scheduler._failover
    for name in NAMES[:10]:
        scene.node(name, {BLOCK: f"b{rng.randrange(2)}"})
    for _ in range(120):
        change_something(scene, rng, departed)
        scene.run(4)
        fresh = built_afresh(scene, departed)
        staying = (pod for pod in kept.bound_in("ns").values() if not pod.terminating)
        running = [pod for pod in staying if kept.is_up(pod.node)]

        assert [kept.topology.path(name) for name in NAMES] == [fresh.topology.path(name) for name in NAMES]
        assert kept.topology.domains("rack") == fresh.topology.domains("rack")
        assert all(kept.delays.sourced(*pair) == fresh.delays.sourced(*pair) for pair in combinations(NAMES, 2))
        for pod in running:
            assert kept.reach(pod) == fresh.reach(pod)
            for bound in pod.spec.intent.anchored:
                delays = {node: least(fresh, node, fresh.anchors.nodes(bound, pod)) for node in fresh.nodes}
                assert kept.nearest(bound, pod).within() == {
                    n: delay for n, delay in delays.items() if delay is not None
                }
        if job := frozenset(pod.node for pod in running if pod.job):
            rows = {node: [fresh.delays.between(node, other) for other in job] for node in fresh.nodes}
            assert kept.delays.farthest(job).within() == {n: max(row) for n, row in rows.items() if None not in row}

        broken, _ = violations(fresh, running)
        assert violations(kept, running)[0] == broken
        assert {uid: each[:2] for uid, (each, _) in failover.broken.items()} == {u: b[:2] for u, b in broken.items()}
        target = failover.backups.answer.now
        entitled = [pod for pod in running if not failover.replacements.of(pod.uid)]
        needs, fresh_needs = (Needs(cache, entitled, target, lambda uid: False).all for cache in (kept, fresh))
        for need, fresh_need in zip(needs, fresh_needs, strict=True):
            assert plain(need) == plain(fresh_need) or not breaks_ties_alike(scene.pods[need.uid], kept, fresh)
        # Capacity is ample, so the controller has missed a change unless every pod that has an option has a target.
        waiting = failover.backups._kept_until  # for the node that it had to suit it again
        alone = (need for need in needs if not need.companions and need.uid not in waiting)
        assert {need.uid for need in alone if need.options - {need.home}} <= target.keys()
        assert all(target[need.uid] in need.options for need in needs if need.uid in target)


def test_an_anchors_pod_that_goes_costs_no_look_up_for_each_client_and_anchor(work):
    scene = in_blocks(200)
    servers = [scene.pod("db", f"n{number}") for number in range(0, 200, 2)]
    for number in range(100):
        scene.pod("web", f"n{number}", max_delay="deployment/db=1ms")
    scene.run()
    work.clear()

    scene.delete(servers[0])
    scene.run()

    assert work["lookups"] <= 50


def test_a_pod_that_no_anchor_stands_for_wakes_nothing(work):
    scene = in_blocks(100)
    scene.pod("db", "n0")
    scene.pod("web", "n0", max_delay="deployment/db=1ms")
    waiting = scene.pod("late", max_delay="deployment/missing=1ms")
    scene.scheduler.filter(waiting, list(scene.cache.nodes))
    scene.run()
    work.clear()

    scene.delete(scene.pod("other", "n99"))
    scene.select("other")
    scene.run()

    assert not work
    scene.pod("missing", "n1")
    assert work["requeues"] == 1


def measured():
    """A pod on `home` that is bound to it. Only `near` can cover it, and the other nodes are 9 ms away."""
    scene = Scene()
    for name in ("home", "near", *NAMES):
        scene.node(name)
        scene.report(name, home=1000 if name == "near" else 9000)
    pod = scene.pod("web", "home", max_delay="node/home=2ms")
    scene.run(30)
    assert scene.backup(pod) == "near"
    return scene, pod


@pytest.mark.parametrize(("node", "delay"), [("near", 1500), ("n0", 8000), ("n0", 1000), ("n0", None)])
def test_a_measurement_that_alters_no_pods_lot_costs_only_its_own_pairs(work, node, delay):
    scene, _ = measured()
    work.clear()

    scene.report(node, home=delay)
    scene.run()

    assert work == {"lookups": 2}


def test_backup_room_follows_the_measurements():
    scene, pod = measured()

    scene.report("near", home=3000)
    scene.run()
    assert scene.backup(pod) == ""

    scene.report("n5", home=2000)
    scene.run()
    assert scene.backup(pod) == "n5"


def test_a_measurement_that_arrives_while_the_solver_runs_is_not_missed(monkeypatch):
    scene, assign = Scene(), backups.assign
    scene.node("home")
    scene.node("near")
    pod = scene.pod("web", "home", max_delay="node/home=2ms")
    monkeypatch.setattr(backups, "assign", lambda *args: scene.report("near", home=1000) or assign(*args))
    scene.now += 10  # past the deadline that follows a start

    scene.run()

    assert scene.backup(pod) == "near"


def test_room_at_an_unknown_delay_is_kept_until_a_deadline_with_no_work_meanwhile(work):
    scene, pod = measured()
    scene.report("near", home=None)
    scene.run()
    work.clear()

    scene.run(1150)
    assert (scene.backup(pod), list(scene.cache.placeholders), work) == ("", ["near"], {})

    scene.run(100)
    assert (scene.backup(pod), list(scene.cache.placeholders)) == ("", [])


def test_a_measurement_requeues_only_the_pods_whose_wait_it_changes(work):
    scene = Scene()
    for name in ("a", "b", "c", "d"):
        scene.node(name, {"edge": "yes"} if name in "cd" else {})
    scene.report("c", a=5000, b=5000)
    scene.report("d", a=9000, b=9000)
    for anchor in "ab":
        pod = scene.pod(anchor, max_delay=f"node/{anchor}=1ms", spec={"nodeSelector": {"edge": "yes"}})
        scene.scheduler.filter(pod, ["c", "d"])
    scene.run()
    work.clear()

    scene.report("d", a=8000, b=8000)
    assert work["requeues"] == 0

    scene.report("c", a=4000, b=5000)  # the wait names the least delay
    assert work["requeues"] == 1


def test_a_dead_node_and_the_controllers_own_writes_leave_it_idle(work):
    scene = in_blocks(50)
    pods = [scene.pod(f"app{number}", f"n{number}", max_delay="node/n0=1ms") for number in range(5)]
    scene.run(30)
    scene.node("n3", {BLOCK: "b0"}, down=True)
    scene.run()
    assert scene.pods[pods[3].uid].spec.replacement.reason == "NodeLost"
    work.clear()

    for pod in pods:
        scene.put(replace(scene.pods[pod.uid], nominated="n9"))
    scene.run(40)

    assert not work


def test_new_nodes_and_idle_labels_leave_the_kept_answers_alone(work):
    scene = in_blocks(200)
    pod = scene.pod("web", "n0", max_delay="node/n0=5ms")
    scene.run(30)
    shortlist = scene.cache.shortlist
    work.clear()

    scene.scheduler.see_node(None, dataclasses.replace(scene.cache.nodes["n0"], labels={BLOCK: "b0", "team": "x"}))
    assert scene.cache.shortlist is shortlist
    for number in range(50):
        scene.node(f"new{number}", {BLOCK: "b1"})
        assert len(scene.cache.reach(pod)) == 201 + number

    assert work == {"lookups": 50}


def test_a_peers_job_is_checked_and_joined_without_a_look_up_for_each_pair(work):
    scene = in_blocks(300)
    for number in range(200):
        scene.pod("task", f"n{number}", job="j", max_delay="peers=5ms")
    scene.run()
    pod = scene.pod("task", job="j", max_delay="peers=5ms")

    scores = scene.scheduler.prioritize(pod, list(scene.cache.nodes))

    assert len(scores) == 300
    assert "DelayBoundBroken" not in scene.events
    assert work["lookups"] <= 300
