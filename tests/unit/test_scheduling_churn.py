"""Random routine work and failures at two sites. Whatever has happened, it comes to rest, and backups are true."""

import random
from collections import Counter
from unittest.mock import patch

import pytest

from tests.builders import deployment, stateful_set
from tests.edge_support import SOON, Sites, elsewhere, priority
from tests.slow import seeds
from webhook.scheduling.cache.reservations import KeptRoom, PendingPlaceholder, Replacement, VacatedCapacity
from webhook.scheduling.failover.backups import BackupProblem


class Churn(Sites):
    """The simulated kube-scheduler itself fails the test if a node is booked twice."""

    def __init__(self, seed):
        super().__init__(seed, a=3 + seed % 3 // 2, b=2)
        self.dice, self.apps, self.log = random.Random(seed), [], []
        self.standby = self.add_standby()
        anchors = {False: [], True: []}
        for number in range(self.dice.randint(3, 6)):
            is_elsewhere = self.dice.random() < 0.25
            made = self._workload(f"w{number}", anchors[is_elsewhere])
            anchors[is_elsewhere].append(f"{made['kind'].lower()}/w{number}")
            self.apps.append(f"w{number}")
            self.start(elsewhere(made) if is_elsewhere else made)
        self.queue(cpu=self.dice.choice([1, 2]))

    def _workload(self, name, anchors):
        dice = self.dice
        anchor = dice.choice(anchors) if anchors and dice.random() < 0.5 else dice.choice(["node/a1"] * 3 + ["node/b1"])
        options = SOON | {"cpu": dice.choice([1, 1, 2, 3]), "max_delay": f"{anchor}=5ms"}
        options |= dice.choice([{}, {}, priority(10), priority(20)]) | dice.choice([{}, {"move_after": "5s"}])
        kind, size = dice.choice([deployment, deployment, stateful_set]), dice.choice([1, 1, 2])
        self.log.append((name, kind.__name__, size, options))
        return kind(name, size, **options)

    def disturb(self):
        dice = self.dice
        node, other = dice.sample(sorted(self.nodes), 2)
        call, *arguments = dice.choice(
            [
                ("restart_pods", dice.choice(self.apps)),
                ("restart_pods", dice.choice(self.apps)),
                ("drain", node),
                ("cordon", node),
                ("set_down", node),
                ("link", node, other, 40),
                ("mend",),
                ("mend",),
                ("restart",),
                ("swap",),
            ]
        )
        self.log.append((round(self.clock.elapsed, 1), call, *arguments))
        getattr(self, call)(*arguments)
        self.run(dice.choice([0.2, 1, 3, 8]))

    def restart_pods(self, app):
        """A kubelet takes longer to stop a pod than the extender takes to guard its room."""
        self.lingering.add(app)
        super().restart_pods(app)
        self.run(0.5)
        self.lingering.clear()

    def swap(self):
        standby, self.standby = self.standby, self.extender
        self.hand_over(standby)

    def mend(self):
        for name in sorted(self.nodes):
            self.cordon(name, False)
            self.set_down(name, False)
        self.links.clear()
        self.link()

    def wait(self, *gaps):
        """Skips so many seconds at a time, with the measurements kept fresh."""
        for seconds in gaps:
            self.now += seconds
            self.link()
            self.run(3)

    def running(self):
        return [pod for app in self.apps for pod in self.of(app) if pod.node]


def churned(seed):
    world = Churn(seed)
    for _ in range(10):
        world.disturb()
    world.mend()
    world.run(8)
    return world


def assert_at_rest(world):
    writes = len(world.api.writes)
    world.wait(15, 70)
    with patch.object(BackupProblem, "solve", autospec=True, side_effect=BackupProblem.solve) as solve:
        world.run(3)
    assert solve.call_count <= 2
    assert world.api.writes[writes:] == []
    assert not world.guards
    for kind in (KeptRoom, PendingPlaceholder, Replacement, VacatedCapacity):
        assert world.scheduler.cache.reservations.all(kind) == []
    assert {pod.spec.backed_up.reason for pod in world.running()} <= {"Covered", "NoBackup"}
    arriving = Counter()
    for pod in world.running():
        arriving[pod.spec.backed_up.node, pod.node] += pod.request["cpu"] / 1000
    for node in world.nodes:
        needed = max(arriving[node, home] for home in world.nodes)
        assert sum(cpus for on, _, cpus in world.holders() if on == node) == needed


def assert_backups_are_true(world):
    covered = [pod for pod in world.running() if pod.spec.backed_up.status == "True"]
    if not covered:
        return
    node = world.dice.choice(sorted(pod.node for pod in covered))
    lost = [pod for pod in world.running() if pod.node == node and pod not in covered]
    expected = Counter(pod.labels["app"] for pod in world.running() if pod not in lost)
    world.log.append((round(world.clock.elapsed, 1), "lose", node))
    world.is_tolerating = False
    world.set_down(node)
    world.run(12)
    for pod in covered:
        if pod.node == node:
            assert len(world.nodes_of(pod.labels["app"])) >= expected[pod.labels["app"]], pod.name


@pytest.mark.parametrize("seed", seeds(12, quick=2))
def test_churn_comes_to_rest_with_true_backups(seed):
    world = churned(seed)

    world.wait(15, 60, 130, 310, 310, 15, 15)

    assert_at_rest(world)
    assert_backups_are_true(world)
