"""Sites of three nodes with no topology labels, in simulated time. The agents' and the extender's choices are real.

The network and the API server are not: a probe is answered within its round, and a write is seen at once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from random import Random
from typing import Any

import msgspec
from msgspec.structs import replace as changed

from benchmarks import manifests
from benchmarks.bounded.rig import Rig
from sandbox.api import Object
from sandbox.nodes import node
from webhook.agent import reports
from webhook.agent.history import SILENT_AFTER, History
from webhook.agent.pacing import Writes
from webhook.agent.peers import Peers, choose_peers
from webhook.model.measurements import UNASSIGNED, NodeDelay, ProbeSet, Report, assignment_patch, probe_set
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.placement.nodes import node_info
from webhook.placement.pods import PodInfo
from webhook.scheduling.probing.planner import PLAN_SECONDS, ProbePlanner

ROUND = 2.0
SITE_SIZE = 3


def site_nodes(site: int) -> list[str]:
    return [f"s{site}-{number}" for number in range(SITE_SIZE)]


class Agent:
    def __init__(self, name: str, address: str, now: float, rng: Random) -> None:
        self.name, self.address = name, address
        self.report = Report(name, address, 0.0, {})
        self.assignment = UNASSIGNED
        self.is_old = False  # as in the last release, it knows no radius and no assignment
        self.history, self.writes = History(), Writes(ROUND, now, rng)
        self.peers = Peers({}, {})
        self.readings, self.is_settled = self.history.readings(), True
        self.has_new_peers = True
        self.rounds_to_settle = 0  # the rounds after those would change nothing, so they are skipped
        self.size = 0  # of its last report, in bytes


class Fleet(Rig):
    def __init__(
        self, sites: int, seed: int = 1, labels: Callable[[int], Object] = lambda _: {}, **settings: Any
    ) -> None:
        self.now = 0.0
        names = {name: site for site in range(sites) for name in site_nodes(site)}
        super().__init__((node(name, labels(site)) for name, site in names.items()), **settings)
        self._rng = Random(seed)
        self._places = [(self._rng.uniform(0, 60_000), self._rng.uniform(0, 60_000)) for _ in range(sites)]
        self._site_of: dict[str, int] = {}
        self.links: dict[frozenset[str], int | None] = {}  # those that a test has changed
        self.pending: dict[tuple[str, str], PodInfo] = {}  # by the anchor, and the node that it waits for
        self.agents: dict[str, Agent] = {}
        self.planner, self._plan_at = ProbePlanner(), 0.0
        self._probe_set = ProbeSet()
        self._written: object = None
        self.most: Counter[str] = Counter()  # the greatest of each figure
        self.writes: Counter[str] = Counter()  # to each node's NodeDelay, by its agent and by the extender
        self.watched: Counter[str] = Counter()  # bytes: of each node's NodeDelay, and under "" of the ProbeSet
        for name, site in names.items():
            self._start(name, site)

    def monotonic(self) -> float:
        return self.now

    def skip(self, seconds: float) -> None:
        self.now += seconds

    def true_delay(self, one: str, other: str) -> int | None:
        """1 ms inside a site, and 10 to 95 ms between two."""
        if other not in self.agents:
            return None
        if self.links and frozenset((one, other)) in self.links:
            return self.links[frozenset((one, other))]
        here, there = self._site_of[one], self._site_of[other]
        return 1000 if here == there else 10_000 + round(math.dist(self._places[here], self._places[there]))

    def known_delay(self, one: str, other: str) -> int | None:
        return self.scheduler.cache.delays.between(one, other)

    def is_measured(self, anchor: str) -> bool:
        """Whether the extender has the delay to each other node of the anchor's site."""
        return all(self.known_delay(anchor, other) is not None for other in site_nodes(self._site_of[anchor]))

    def bound_pod(self, name: str, bounds: str, on: str = "", namespace: str = "default") -> PodInfo:
        return self.pod(name, manifests.delay_bound(name, bounds, "10m", "16Mi")["spec"]["template"], on, namespace)

    def deploy(self, site: int) -> None:
        """A pod near the site's first node. It is bound to the second as soon as that delay is known."""
        anchor, home, _ = site_nodes(site)
        self.pending[anchor, home] = self.bound_pod(f"app-{site}", f"node/{anchor}=5ms")

    def add_node(self, name: str, site: int) -> None:
        self.nodes[name] = node_info(typed(node(name), Node))
        self.scheduler.see_node(None, self.nodes[name])
        self._start(name, site)

    def power_off(self, name: str) -> None:
        del self.agents[name]
        self.scheduler.see_node(self.nodes[name], replace(self.nodes[name], down=True))
        self._stir(self.agents.values())

    def set_link(self, one: str, other: str, microseconds: int | None) -> None:
        self.links[frozenset((one, other))] = microseconds
        self._stir(self.agents[name] for name in (one, other))

    def seconds_until(self, is_done: Callable[[], bool], limit: float) -> float:
        """Infinity if that takes longer than the limit."""
        began = self.now
        while not is_done():
            if self.now >= began + limit:
                return math.inf
            self.round()
        return self.now - began

    def run(self, seconds: float) -> None:
        self.seconds_until(lambda: False, seconds)

    def round(self) -> None:
        self.now += ROUND
        for agent in self.agents.values():
            self._step(agent)
        for pair in [pair for pair in self.pending if self.known_delay(*pair) is not None]:
            self.bind(self.pending.pop(pair), pair[1])
        self.scheduler.stand_by()  # stale reports run out
        if self.now >= self._plan_at:
            self._plan_at += PLAN_SECONDS
            self.plan()

    def plan(self) -> None:
        with self.scheduler.probing() as probing:
            survey = probing.survey()
        plan = self.planner.plan(survey, self.now)
        if (plan.addresses, plan.radii) != self._written:
            self._written = plan.addresses, plan.radii
            body = probe_set(plan.addresses, None, plan.radii)
            self._probe_set = typed(body, ProbeSet)
            self._note_size("", "ProbeSet", len(msgspec.json.encode(body)))
            self._stir(self.agents.values())
        for name, assignment in plan.assignments.items():
            agent = self.agents[name]
            agent.assignment = typed(assignment_patch(assignment), NodeDelay).assignment
            self._stir([agent])
            self._store(agent)

    def _start(self, name: str, site: int) -> None:
        number = len(self._site_of)
        self._site_of[name] = site
        self.agents[name] = Agent(name, f"192.0.2.{number % 250}:{9000 + number // 250}", self.now, self._rng)
        self._store(self.agents[name])

    def _stir(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            agent.has_new_peers = True

    def _step(self, agent: Agent) -> None:
        history, has_changed = agent.history, agent.has_new_peers or agent.rounds_to_settle > 0
        if agent.rounds_to_settle:
            agent.rounds_to_settle -= 1
            for peer in agent.peers.addresses:
                delay = self.true_delay(agent.name, peer)
                history.record(peer, delay and delay + self._rng.randrange(50))
        if agent.has_new_peers:
            agent.has_new_peers, agent.peers = False, self._peers(agent)
            agent.rounds_to_settle = SILENT_AFTER
            history.follow(*agent.peers)
        if has_changed:
            agent.readings, agent.is_settled = history.readings(), history.is_settled
        if agent.writes.is_due(agent.readings, self.now, is_settled=agent.is_settled):
            agent.writes.note(agent.readings, self.now, is_crowded=True)
            body = reports.report(agent.name, agent.address, self.time(), agent.readings)
            agent.report, agent.size = Report.of(typed(body, NodeDelay)), len(msgspec.json.encode(body))
            self._store(agent)

    def _peers(self, agent: Agent) -> Peers:
        """Less those that are beyond their radius. They are probed but never reported, and would take all the time."""
        if agent.is_old:
            return choose_peers(agent.name, {}, changed(self._probe_set, metadata=ProbeSet().metadata), UNASSIGNED)
        addresses, radii = choose_peers(agent.name, {}, self._probe_set, agent.assignment)
        self.most["probes"] = max(self.most["probes"], len(addresses))
        for peer, radius in radii.items():
            if (self.true_delay(agent.name, peer) or math.inf) > radius:
                addresses.pop(peer, None)
        return Peers(addresses, {peer: radius for peer, radius in radii.items() if peer in addresses})

    def _store(self, agent: Agent) -> None:
        self.writes[agent.name] += 1
        self.most["peers"] = max(self.most["peers"], len(agent.report.peers))
        size = agent.size + len(msgspec.json.encode(assignment_patch(agent.assignment)))
        self._note_size(agent.name, "NodeDelay", size)
        self.scheduler.see_node_delay(agent.name, agent.report._replace(assignment=agent.assignment))

    def _note_size(self, watcher: str, kind: str, size: int) -> None:
        self.watched[watcher] += size
        self.most[kind] = max(self.most[kind], size)
