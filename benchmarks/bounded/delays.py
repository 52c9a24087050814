"""Delay-bound pods, while an anchor, a measurement or a task changes, and while nothing does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from random import Random

from benchmarks import manifests
from benchmarks.bounded.rig import NAMESPACE, Cost, Rig, annotated
from benchmarks.effort import Effort
from benchmarks.report import row, spread, title
from sandbox.nodes import node
from webhook.extender.own_pods import placeholder_pod
from webhook.model.delay_table import DelayTable
from webhook.model.measurements import MAX_ANCHORS, Reading, Report
from webhook.placement.pods import PodInfo

_TICK_SECONDS = 0.2
_PROBE_SET_TICKS = 10


def anchors(effort: Effort) -> None:
    _heading("An anchor's pod goes. The anchor has a pod on three nodes in four, and as many clients")
    for nodes in effort.sizes(200, 2000):
        rig = Rig(manifests.gpu_nodes(nodes), delays=_block_table(nodes))
        homes = [name for number, name in enumerate(rig.nodes) if number % 4]
        servers = [_replica(rig, "cache", None, home) for home in homes]
        for home in homes:
            _replica(rig, "client", "deployment/cache=1ms", home)
        _come_to_rest(rig)
        _show(
            f"{nodes:,} nodes",
            [_after(rig, partial(rig.scheduler.see_pod, pod, None)) for pod in servers[: effort.rounds]],
        )


def node_delays(effort: Effort) -> None:
    _heading(f"One NodeDelay changes. Each has {MAX_ANCHORS} anchors, and each anchor a backed-up pod")
    for nodes in effort.sizes(5000, 50_000):
        _node_delays(nodes, effort.rounds)


def _node_delays(nodes: int, rounds: int) -> None:
    rig, rng = Rig(manifests.gpu_nodes(nodes)), Random(1)
    names = list(rig.nodes)
    readings = [[Reading(name, "live", 300 + 50 * step) for step in range(100)] for name in names[:MAX_ANCHORS]]

    def report(name: str, least: int = 0) -> None:
        peers = {each[0].node: rng.choice(each[least:]) for each in readings if each[0].node != name}
        rig.scheduler.see_node_delay(name, Report(name, "192.0.2.1", rig.time(), peers))

    for name in names:
        report(name)
    for name in names[:MAX_ANCHORS]:
        _replica(rig, f"near-{name}", f"node/{name}=1ms", name)
    _come_to_rest(rig)
    held = rig.scheduler.cache.placeholders
    others = [name for name in names[MAX_ANCHORS:] if name not in held]
    _show(f"{nodes:,} nodes", [_after(rig, partial(report, name)) for name in others[:rounds]])
    costs = []
    for _ in range(rounds):
        costs.append(_after(rig, partial(report, max(held), least=50)))
        _come_to_rest(rig)
    _show("  and backup room must move", costs)


def peers(effort: Effort) -> None:
    _heading("A job of whole-node pods with a `peers` bound, on twice as many nodes")
    for size in effort.sizes(1000, 10_000):
        _peers(size, effort.rounds)


def _peers(size: int, rounds: int) -> None:
    rig = Rig(manifests.gpu_nodes(2 * size), delays=_block_table(2 * size))
    names, made = list(rig.nodes), annotated(manifests.job("job", size, "closeknit"), {"max-delay": "peers=5ms"})
    pods = rig.job(made)
    _show(f"{size:,} pods: the first plan", [rig.timed(partial(rig.scheduler.filter, pods[0], names))])
    usage = rig.scheduler.cache.usage
    plan = {pod.uid: name for name in usage.planned_nodes for pod in usage.planned(name)}
    pods = [rig.bind(pod, plan[pod.uid]) for pod in pods]
    _show("  the first check of its bound", [rig.timed(rig.settle)])

    def replace_task(index: int) -> None:
        rig.scheduler.see_pod(pods[index], None)
        pod = rig.task(made, index)
        rig.bind(pod, rig.scheduler.filter(pod, names)[0].passed[0])

    _show("  one task is replaced", [_after(rig, partial(replace_task, index)) for index in range(rounds)])


def idle(effort: Effort) -> None:
    _heading("An idle second, with ten backed-up pods for each node, and one node dead")
    for nodes in effort.sizes(200, 2000):
        _idle(nodes, effort.rounds)


def _idle(nodes: int, rounds: int) -> None:
    names, rng = [f"e{number}" for number in range(nodes)], Random(1)
    table = {(names[at], names[at + hops]): 1000 * hops for hops in range(1, 9) for at in range(nodes - hops)}
    rig = Rig([node(name, cpu="16") for name in names], delays=table)
    for number, home in enumerate(rng.choices(names, k=10 * nodes)):
        size = rng.choice(("100m", "250m", "500m")), rng.choice(("128Mi", "1Gi"))
        _replica(rig, f"app-{number}", f"node/{home}=4ms", home, *size)
    _come_to_rest(rig)
    dead = rig.nodes[names[nodes // 2]]
    rig.scheduler.see_node(dead, replace(dead, down=True))
    rig.scheduler.see_node_delay(dead.name, Report(dead.name, "192.0.2.1", rig.time(), {}))  # so that agents run
    _come_to_rest(rig)

    def run_idle() -> None:
        for _ in range(_PROBE_SET_TICKS):
            rig.settle(_TICK_SECONDS)
        with rig.scheduler.probing() as probing:
            probing.survey()
            probing.obsolete_node_delays()

    run_idle()
    costs = [rig.timed(run_idle) for _ in range(rounds)]
    seconds = _TICK_SECONDS * _PROBE_SET_TICKS
    _show(f"{10 * nodes:,} pods", [cost._replace(total=cost.total / seconds) for cost in costs])


def _block_table(nodes: int) -> DelayTable:
    """0.2 ms inside a block, and 2 ms between two."""
    blocks = [f"b{number}" for number in range(nodes // 256 + 1)]
    return {(one, other): 200 if one == other else 2000 for one, other in product(blocks, blocks)}


def _replica(rig: Rig, app: str, bound: str | None, home: str, cpu: str = "100m", memory: str = "128Mi") -> PodInfo:
    template = manifests.delay_bound(app, bound, cpu, memory)["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-h", "controller": True}
    return rig.pod(f"{app}-{home}", template, home, labels={"pod-template-hash": "h"}, ownerReferences=[owner])


def _come_to_rest(rig: Rig) -> None:
    """Placeholders are bound and deleted at once."""
    rig.skip(10)  # none is removed just after a start
    while (actions := rig.settle()).additions or actions.removals:
        for placeholder in actions.additions:
            rig.pod(placeholder.name, placeholder_pod(placeholder, "pause", []), placeholder.node, NAMESPACE)
        for pod in actions.removals:
            rig.scheduler.see_pod(pod, None)


def _after(rig: Rig, change: Callable[[], object]) -> Cost:
    """The change, and the background work that follows it."""
    return rig.timed(lambda: (change(), rig.settle(), rig.settle()))


def _heading(text: str) -> None:
    title(f"{text}. Milliseconds of CPU")
    row("", "in all", "longest lock hold")


def _show(label: str, costs: Sequence[Cost]) -> None:
    row(label, *(spread([1000 * seconds for seconds in column], 1) for column in zip(*costs, strict=True)))
