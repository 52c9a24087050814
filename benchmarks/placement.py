"""How tightly a job is placed on fragmented clusters, through the real scheduler: `make bench-placement`."""

from collections import Counter
from itertools import combinations
from random import Random
from typing import NamedTuple

import click

from benchmarks import manifests
from benchmarks.manifests import BLOCK, RACK
from benchmarks.report import row, title
from benchmarks.rig import Rig, rig
from sandbox.api import Object
from sandbox.waiting import wait_for

NODES, RACK_SIZE, BLOCK_SIZE = 256, 16, 4
PLACERS = {
    "closeknit": "closeknit",
    "stock": "stock",
    "preferred": "stock, preferred pod affinity",
    "required": "stock, required pod affinity",
}


class Case(NamedTuple):
    squatters: list[Object]
    size: int
    tightest: tuple[int, int]  # blocks, then racks


def tightest(free: Counter[tuple[str, str]], size: int) -> tuple[int, int]:
    """By brute force, over every set of racks."""
    sets = (racks for count in range(1, len(free) + 1) for racks in combinations(free, count))
    return min(
        (len({block for block, _ in racks}), len(racks)) for racks in sets if sum(map(free.__getitem__, racks)) >= size
    )


@click.command(help=__doc__)
@click.option("--seeds", default=40, show_default=True, help="How many clusters.")
def main(seeds: int) -> None:
    nodes = manifests.gpu_nodes(NODES, RACK_SIZE, BLOCK_SIZE)
    places = {
        made["metadata"]["name"]: (made["metadata"]["labels"][BLOCK], made["metadata"]["labels"][RACK])
        for made in nodes
    }
    cases = [_case(Random(seed), nodes, places) for seed in range(seeds)]
    totals = {placer: Counter[str]() for placer in PLACERS}
    with rig(nodes) as bench:
        bench.start_extender()
        bench.admit_through(bench.start_webhook()[1])
        bench.wait_for_mutation(True)
        with click.progressbar(cases, label="Clusters") as progress:
            for case in progress:
                for placer, landed in _run(bench, case).items():
                    racks = {places[node] for node in landed}
                    spread = (len({block for block, _ in racks}), len(racks))
                    whole = len(landed) == case.size
                    totals[placer].update(
                        blocks=spread[0] * whole,
                        racks=spread[1] * whole,
                        tightest=int(whole and spread == case.tightest),
                        partial=int(0 < len(landed) < case.size),
                    )
    title(f"One job of 4 to 32 whole-node pods on each of {seeds} clusters of {NODES} nodes, 40 to 70% taken")
    row("", "blocks", "racks", "tightest place", "left half-bound")
    row("brute force", *(sum(case.tightest[level] for case in cases) for level in (0, 1)), seeds, 0)
    for placer, label in PLACERS.items():
        row(label, *(totals[placer][key] for key in ("blocks", "racks", "tightest", "partial")))
    click.echo("\nBlocks and racks are summed over the jobs that were bound whole.")


def _case(rng: Random, nodes: list[Object], places: dict[str, tuple[str, str]]) -> Case:
    squatters = manifests.squatters(rng, nodes, rng.uniform(0.4, 0.7))
    taken = {made["spec"]["nodeName"] for made in squatters}
    size = rng.choice([4, 8, 16, 24, 32])
    return Case(squatters, size, tightest(Counter(place for node, place in places.items() if node not in taken), size))


def _run(bench: Rig, case: Case) -> dict[str, list[str]]:
    others, landed = bench.namespace(), {}
    bench.create(case.squatters, others)
    for placer in PLACERS:
        bench.start_scheduler(placer)  # a new one has seen every squatter, and the last job go
        namespace = bench.namespace()
        bench.create([manifests.job("job", case.size, placer)], namespace)
        landed[placer] = _settled(bench, namespace, case.size, may_stall=placer == "required")
        bench.clear(namespace)
    bench.clear(others)
    return landed


def _settled(bench: Rig, namespace: str, size: int, *, may_stall: bool) -> list[str]:
    def is_decided(pod: Object) -> bool:
        return bool(pod["spec"].get("nodeName") or (may_stall and pod["status"].get("conditions")))

    def decided() -> list[Object] | None:
        pods = bench.api.list("Pod", namespace)
        return pods if len(pods) == size and all(map(is_decided, pods)) else None

    return [node for pod in wait_for(decided, "the job to be placed") if (node := pod["spec"].get("nodeName"))]


if __name__ == "__main__":
    main()
