"""Delay bounds and backup room, through the real scheduler: `make bench-edge`, or with DELAYS=matrix.csv."""

import csv
from collections.abc import Mapping
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import click

from benchmarks import manifests
from benchmarks.cover_cases import generated_delays, mixed_request
from benchmarks.cover_optimum import Optimum, cost, least_room
from benchmarks.report import row, spread, title
from benchmarks.rig import NAMESPACE, Rig, rig
from sandbox.api import Object
from sandbox.nodes import node
from sandbox.waiting import wait_for
from webhook.inputs.files import read_delays
from webhook.model.delay_table import DelayTable
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.resources import Resources, amounts_of, effective_request, fits, less, total
from webhook.placement.cover import Need

_NODE = {"cpu": "16", "memory": "64Gi", "pods": "110"}
_QUIET_LOOKS = 40  # about eight seconds: a new extender removes no placeholder in its first five
_ORDERS = 6


class App(NamedTuple):
    name: str
    limit: int
    anchor: str
    radius: frozenset[str]
    request: Resources
    replicas: int = 1


class Result(NamedTuple):
    broken: int
    stock_broken: int
    uncovered: int
    share: float
    over_optimum: float
    proved: bool


@click.command(help=__doc__)
@click.option("--delays", type=click.Path(exists=True, path_type=Path), help="A CSV matrix. Default: generated ones.")
@click.option("--seeds", default=5, show_default=True)
@click.option("--nodes", default=20, show_default=True, help="Sites to take from the matrix.")
@click.option("--pods", default=60, show_default=True)
def main(delays: Path | None, seeds: int, nodes: int, pods: int) -> None:
    given = read_delays(delays)
    results: dict[str, list[Result]] = {"scattered anchors": [], "even load": []}
    with rig() as bench, click.progressbar(range(seeds), label="Seeds") as progress:
        bench.admit_through(bench.start_webhook()[1])
        bench.wait_for_mutation(True)
        for rng in map(Random, progress):
            table = _sample(rng, given or generated_delays(rng, nodes), nodes)
            for found, apps in zip(results.values(), (_scattered, _even), strict=True):
                found.append(_run(bench, table, apps(rng, table, pods)))

    title(f"{pods} delay-bound pods on up to {nodes} nodes, {seeds} seeds")
    row("", *results)
    columns = list(results.values())
    row("bounds broken", *(sum(result.broken for result in found) for found in columns))
    row("bounds broken, stock scheduler", *(sum(result.stock_broken for result in found) for found in columns))
    row("pods with no backup", *(sum(result.uncovered for result in found) for found in columns))
    row("backup room, % of requests", *(spread([100 * result.share for result in found], 1) for found in columns))
    row("one-for-one backups, %", *(100 for _ in columns))
    row("mean over the exact solver's", *(f"{fmean(result.over_optimum for result in found):.3f}" for found in columns))
    row("optimum proved", *(f"{sum(result.proved for result in found)} of {seeds}" for found in columns))
    click.echo("\nWhere the optimum is not proved, the solver's lower bound stands in for it.")


def _sample(rng: Random, delays: DelayTable, nodes: int) -> DelayTable:
    """Some sites, under names that are valid for nodes. The slower direction counts."""
    sites = sorted({site for pair in delays for site in pair})
    names = {site: f"edge-{number}" for number, site in enumerate(rng.sample(sites, min(nodes, len(sites))))}
    both = {(a, b): max(delays.get((a, b), -1), delays.get((b, a), -1)) for a in names for b in names if a != b}
    return {(names[a], names[b]): delay for (a, b), delay in both.items() if delay >= 0}


def _app(name: str, table: DelayTable, anchor: str, nodes: int, request: Resources) -> App:
    """With the bound that takes in that many nodes."""
    delays = {anchor: 0} | {b: delay for (a, b), delay in table.items() if a == anchor}
    limit = max(1, sorted(delays.values())[:nodes][-1])
    return App(name, limit, anchor, frozenset(site for site, delay in delays.items() if delay <= limit), request)


def _scattered(rng: Random, table: DelayTable, pods: int) -> list[App]:
    sites = sorted({a for a, _ in table})
    return [_app(f"app-{n}", table, rng.choice(sites), rng.randint(3, 12), mixed_request(rng)) for n in range(pods)]


def _even(rng: Random, table: DelayTable, pods: int) -> list[App]:
    widest = max(
        (_app("", table, a, len(table), {}) for a in sorted({a for a, _ in table})), key=lambda app: len(app.radius)
    )
    nodes = len(widest.radius)
    return [widest._replace(name=f"app-{n}", request=mixed_request(rng), replicas=nodes) for n in range(pods // nodes)]


def _run(bench: Rig, table: DelayTable, apps: list[App]) -> Result:
    sites = sorted({a for a, _ in table})
    bench.cluster.add_nodes(node(site, cpu=_NODE["cpu"], memory=_NODE["memory"]) for site in sites)
    stock = _place(bench, apps, "stock")
    bench.clear(stock[0]["metadata"]["namespace"])
    extender = bench.start_extender("--delays", _written(bench, table, sites))
    namespace = _place(bench, apps, "closeknit")[0]["metadata"]["namespace"]
    pods, placeholders = _at_rest(bench, namespace)
    extender.kill()
    for name in (namespace, NAMESPACE):
        bench.clear(name)
    bench.api.request("DELETE", bench.api.path("Node"))

    by_name = {app.name: app for app in apps}
    needs = [_need(pod, by_name) for pod in pods]
    covered = [need for need in needs if need.current]
    held = {site: total(_request(pod) for pod in placeholders if pod["spec"].get("nodeName") == site) for site in sites}
    _check_cover(covered, held)
    room = {site: less(amounts_of(_NODE), total(need.request for need in needs if need.home == site)) for site in sites}
    best = _optimum(covered, room)
    kept = cost(covered, held.values())
    broken = (
        sum(pod["spec"]["nodeName"] not in _app_of(pod, by_name).radius for pod in some) for some in (pods, stock)
    )
    share = kept / cost(covered, (need.request for need in covered))
    return Result(next(broken), next(broken), len(needs) - len(covered), share, kept / best.bound, best.proved)


def _optimum(covered: list[Need], room: Mapping[str, Resources]) -> Optimum:
    """Whether CP-SAT finds a proof depends on the order of the pods, so it gets a few."""
    hint, tries = {need.uid: need.current or "" for need in covered}, []
    for seed in range(_ORDERS):
        tries.append(least_room(Random(seed).sample(covered, len(covered)), room, hint=hint))
        if tries[-1].proved:
            break
    return max(tries, key=lambda found: found.bound)


def _place(bench: Rig, apps: list[App], placer: str) -> list[Object]:
    bench.start_scheduler(placer)
    namespace = bench.namespace()
    for app in apps:
        bound = f"node/{app.anchor}={app.limit}us" if placer == "closeknit" else None
        made = manifests.delay_bound(
            app.name, bound, f"{app.request['cpu']}m", str(app.request["memory"]), app.replicas
        )
        bench.create([made], namespace)
    bench.await_bindings(namespace, sum(app.replicas for app in apps))
    return bench.api.list("Pod", namespace)


def _at_rest(bench: Rig, namespace: str) -> tuple[list[Object], list[Object]]:
    looks: list[tuple[list[Object], list[Object]]] = []

    def is_quiet() -> bool:
        looks.append((bench.api.list("Pod", namespace), bench.api.list("Pod", NAMESPACE)))
        said = all(_backup(pod).get("reason") in ("Covered", "NoBackup") for pod in looks[-1][0])
        return said and looks[-_QUIET_LOOKS:] == [looks[-1]] * _QUIET_LOOKS

    wait_for(is_quiet, "the backup room to come to rest", 300)
    return looks[-1]


def _check_cover(covered: list[Need], held: dict[str, dict[str, int]]) -> None:
    for need in covered:
        together = total(other.request for other in covered if (other.home, other.current) == (need.home, need.current))
        if need.current not in need.options or not fits(together, held[str(need.current)]):
            raise click.ClickException(f"{need.uid} is said to be covered on {need.current}, but is not")


def _need(pod: Object, apps: dict[str, App]) -> Need:
    home, said = pod["spec"]["nodeName"], _backup(pod)
    backup = said["message"].split()[-1].rstrip(".") if said["status"] == "True" else None
    return Need(pod["metadata"]["name"], "", home, _request(pod), _app_of(pod, apps).radius - {home}, backup)


def _app_of(pod: Object, apps: dict[str, App]) -> App:
    return apps[pod["metadata"]["labels"]["app"]]


def _backup(pod: Object) -> Object:
    return next((c for c in pod["status"].get("conditions", []) if c["type"] == "closeknit.io/BackedUp"), {})


def _request(pod: Object) -> Resources:
    return effective_request(typed(pod, Pod))


def _written(bench: Rig, table: DelayTable, sites: list[str]) -> Path:
    path = bench.cluster.directory / "delays.csv"
    with path.open("w", newline="") as file:
        cells = ([a, *(f"{table[a, b] / 1000:.3f}" if (a, b) in table else "" for b in sites)] for a in sites)
        csv.writer(file).writerows([["", *sites], *cells])
    return path


if __name__ == "__main__":
    main()
