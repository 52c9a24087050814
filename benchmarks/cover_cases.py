"""Seeded delay matrices and delay-bound pods for measuring backup room."""

from collections.abc import Iterable
from dataclasses import replace
from math import dist
from random import Random

from webhook.model.delay_table import DelayTable
from webhook.model.resources import Resources, add, fits
from webhook.placement.cover import Need

MIB = 1 << 20
NODE = {"pods": 110, "cpu": 16_000, "memory": 65_536 * MIB}


def generated_delays(rng: Random, sites: int) -> DelayTable:
    """Sites in a square 60 ms across. Each has its own access delay, and each direction a detour of up to 30%."""
    places = {f"site-{number:03}": (rng.uniform(0, 60), rng.uniform(0, 60)) for number in range(sites)}
    access = {name: rng.uniform(0.2, 2) for name in places}
    return {
        (a, b): round(1000 * (dist(places[a], places[b]) * rng.uniform(1, 1.3) + access[a] + access[b]))
        for a in places
        for b in places
        if a != b
    }


def mixed_request(rng: Random) -> dict[str, int]:
    """From a quarter of a CPU to two, with 1, 2 or 4 GiB for each."""
    cpu = rng.choice([250, 250, 500, 500, 1000, 2000])
    return {"pods": 1, "cpu": cpu, "memory": cpu * rng.choice([1024, 2048, 4096]) * MIB // 1000}


class Edge:
    """A node at each of some sites, and the pods that come and go on them."""

    def __init__(self, rng: Random, delays: DelayTable, nodes: int, reach: tuple[int, int] = (3, 12)) -> None:
        """A pod's bound takes in between `reach[0]` and `reach[1]` nodes, so that problems are comparable."""
        sites = sorted({site for pair in delays for site in pair})
        names = sorted(rng.sample(sites, min(nodes, len(sites))))
        self._rng, self._reach, self._arrivals = rng, reach, 0
        self._nearest = {anchor: _by_delay(delays, anchor, names) for anchor in names}
        self.room = {name: dict(NODE) for name in names}
        self.needs: list[Need] = []

    def arrive(self) -> None:
        """A pod bound to a random anchor lands on any node in its radius that has room."""
        rng = self._rng
        radius = self._nearest[rng.choice(list(self.room))][: rng.randint(*self._reach)]
        request = mixed_request(rng)
        if homes := [node for node in radius if fits(request, self.room[node])]:
            home = rng.choice(homes)
            add(self.room[home], request, -1)
            self._arrivals += 1
            namespace = f"team-{rng.randrange(3)}"
            self.needs.append(Need(f"pod-{self._arrivals}", namespace, home, request, frozenset(radius) - {home}))

    def leave(self) -> None:
        need = self.needs.pop(self._rng.randrange(len(self.needs)))
        add(self.room[need.home], need.request)


def even_load(rng: Random, nodes: int, each: int, *, mixed: bool) -> tuple[list[Need], dict[str, Resources]]:
    """One radius in which every node runs the same set of pods."""
    names = frozenset(f"node-{number:03}" for number in range(nodes))
    requests = [mixed_request(rng) for _ in range(each)] if mixed else [mixed_request(rng)] * each
    pods = [(home, request) for home in sorted(names) for request in requests]
    rng.shuffle(pods)
    needs = [Need(f"pod-{number}", "team", home, asks, names - {home}) for number, (home, asks) in enumerate(pods)]
    return needs, dict.fromkeys(names, NODE)


def fed_back(needs: Iterable[Need], assignment: dict[str, str]) -> list[Need]:
    return [replace(need, current=assignment.get(need.uid)) for need in needs]


def _by_delay(delays: DelayTable, anchor: str, names: list[str]) -> list[str]:
    """The anchor, then the nodes at a known delay from it. The slower direction counts."""
    delay = {name: max(delays.get((anchor, name), -1), delays.get((name, anchor), -1)) for name in names}
    return [anchor, *sorted((name for name in names if name != anchor and delay[name] >= 0), key=delay.__getitem__)]
