"""How little backup room the solver needs, and how fast it is: `python -m benchmarks.cover`."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from time import process_time
from typing import NamedTuple

import click

from benchmarks.cover_cases import Edge, even_load, fed_back, generated_delays
from benchmarks.cover_optimum import cost, least_room
from benchmarks.report import narrow_row
from webhook.inputs.delay_table import parse_delay_table
from webhook.model.delay_table import DelayTable
from webhook.model.resources import Resources
from webhook.placement.cover import Need, assign, backup_room

# Nodes, pods, and the fewest and most nodes within a pod's bound.
SHAPES = [(20, 40, (3, 12)), (30, 90, (3, 12)), (20, 50, (6, 16))]


class Comparison(NamedTuple):
    """Ratios are to CP-SAT's lower bound, so an optimum that is not proved counts against the solver."""

    scratch: float
    incremental: float
    proved: bool
    share: float
    moves: float


def room_cost(needs: Sequence[Need], assignment: dict[str, str]) -> float:
    return cost(needs, backup_room(needs, assignment).values())


def share(needs: Sequence[Need], assignment: dict[str, str]) -> float:
    """Backup room over the covered pods' requests. One-for-one backups would make it 1."""
    return room_cost(needs, assignment) / cost(needs, (need.request for need in needs if need.uid in assignment))


def lived_through(rng: Random, edge: Edge, pods: int) -> tuple[dict[str, str], float]:
    """The answer after `pods` arrivals and as many random events, and how many covers each call changed."""
    answer: dict[str, str] = {}
    moves = []
    for event in range(2 * pods):
        if event < pods or rng.random() < 0.5:
            edge.arrive()
        else:
            edge.leave()
        before, answer = answer, assign(fed_back(edge.needs, answer), edge.room)
        moves.append(sum(before.get(uid, node) != node for uid, node in answer.items()))
    return answer, fmean(moves)


def compare(rng: Random, edge: Edge, pods: int, effort: float) -> Comparison:
    incremental, moves = lived_through(rng, edge, pods)
    needs = [need for need in edge.needs if need.uid in incremental]
    scratch = assign(needs, edge.room)
    if len(scratch) < len(needs):
        raise AssertionError("from scratch, fewer pods are covered")
    best = least_room(needs, edge.room, effort, hint=scratch)
    ratios = [room_cost(needs, answer) / best.bound for answer in (scratch, incremental)]
    return Comparison(ratios[0], ratios[1], best.proved, share(needs, incremental), moves)


def quality(delays: DelayTable | None, seeds: int, effort: float) -> None:
    click.echo("Room over CP-SAT's lower bound, which is the optimum where proved: mean, and worst incremental.")
    click.echo("Share: of the covered pods' requests. Moves: covers changed for each arrival or departure.\n")
    narrow_row("nodes", "pods", "radius", "scratch", "incremental", "worst", "proved", "share", "moves")
    for nodes, pods, reach in SHAPES:
        results = []
        for seed in range(seeds):
            rng = Random(f"{nodes} {pods} {seed}")
            results.append(compare(rng, Edge(rng, delays or generated_delays(rng, nodes), nodes, reach), pods, effort))
        scratch, incremental, proved, shares, moves = zip(*results, strict=True)
        ratios = (f"{ratio:.3f}" for ratio in (fmean(scratch), fmean(incremental), max(incremental)))
        rest = f"{sum(proved)}/{seeds}", f"{fmean(shares):.1%}", f"{fmean(moves):.1f}"
        narrow_row(nodes, pods, f"{reach[0]}-{reach[1]}", *ratios, *rest)


def evenly_loaded(seeds: int) -> None:
    click.echo("\nShare of the requests, worst seed, with the same pods on each node of one radius.\n")
    narrow_row("nodes", "pods each", "sizes", "scratch", "incremental")
    for nodes, each, mixed in [(20, 2, False), (20, 4, False), (20, 4, True), (40, 2, True)]:
        scratch, incremental = [], []
        for seed in range(seeds):
            needs, room = even_load(Random(seed), nodes, each, mixed=mixed)
            answer: dict[str, str] = {}
            for count in range(1, len(needs) + 1):
                answer = assign(fed_back(needs[:count], answer), room)
            scratch.append(share(needs, assign(needs, room)))
            incremental.append(share(needs, answer))
        narrow_row(nodes, each, "mixed" if mixed else "alike", f"{max(scratch):.1%}", f"{max(incremental):.1%}")


def speed() -> None:
    click.echo("\nCPU milliseconds for 1,000 pods on 200 nodes: from scratch, then over 40 arrivals and departures.\n")
    narrow_row("radius", "CPU cap", "covered", "scratch", "mean", "worst")
    for reach, cpus in [((3, 12), 0), ((20, 60), 0), ((200, 200), 0), ((20, 60), 8)]:
        rng = Random(0)
        edge = Edge(rng, generated_delays(rng, 200), 200, reach)
        for _ in range(1000):
            edge.arrive()
        cap: Resources = {"cpu": 1000 * cpus} if cpus else {}
        answer: dict[str, str] = {}
        times = []
        for event in [edge.leave, edge.arrive] * 20 + [edge.leave]:
            needs, start = fed_back(edge.needs, answer), process_time()
            answer = assign(needs, edge.room, cap)
            times.append(1000 * (process_time() - start))
            event()
        figures = (round(figure) for figure in (times[0], fmean(times[1:]), max(times[1:])))
        narrow_row(f"{reach[0]}-{reach[1]}", cpus or "none", len(answer), *figures)


@click.command(help=__doc__)
@click.option("--delays", type=click.Path(exists=True, path_type=Path), help="A CSV matrix. Default: generated ones.")
@click.option("--seeds", default=5, show_default=True, help="Cases for each row; 0 skips the comparisons.")
@click.option("--effort", default=10.0, show_default=True, help="CP-SAT's deterministic time limit for each case.")
def main(delays: Path | None, seeds: int, effort: float) -> None:
    if seeds:
        quality(parse_delay_table(delays.read_text("utf-8-sig")) if delays else None, seeds, effort)
    if delays is None:  # The other tables do not depend on the matrix.
        if seeds:
            evenly_loaded(seeds)
        speed()


if __name__ == "__main__":
    main()
