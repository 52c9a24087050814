"""Measuring at scale: how soon sites are found, what that costs each node, and what it costs the extender."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from random import Random

import click

from benchmarks import manifests
from benchmarks.bounded.fleet import SITE_SIZE, Fleet, site_nodes
from benchmarks.report import row, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import cpu_seconds, megabytes
from sandbox.api import Object
from sandbox.nodes import node
from sandbox.waiting import wait_for
from webhook.agent import reports
from webhook.model import keys
from webhook.model.measurements import ASSIGNMENT, MAX_PEERS, REFRESH_SECONDS, NodeDelay, Reading, Report
from webhook.model.meta import typed
from webhook.scheduling.probing.planner import MAX_WRITES, PLAN_SECONDS

_LIMIT_SECONDS = 3600
_MEAN_REFRESH_SECONDS = 0.9 * REFRESH_SECONDS


@click.command(help=__doc__)
@click.option("--sites", type=click.IntRange(70), default=1667, show_default=True, help="Of three nodes each.")
@click.option("--seconds", type=click.IntRange(5, 100), default=20, show_default=True, help="Of publishing.")
@click.option("--part", type=click.Choice(["simulated", "real"]), help="Default: both.")
def main(sites: int, seconds: int, part: str | None) -> None:
    if part != "real":
        title("Sites of 3 nodes with no labels, each with an anchor. Simulated time")
        columns = [_simulated(count) for count in sorted({min(200, sites), sites})]
        for label in columns[0]:
            row(label, *(column[label] for column in columns))
        row("Memory for a full NodeDelay, kB", f"{_bytes_per_full_report() / 1000:.0f}")
    if part != "simulated":
        _real(sites, seconds)


def _simulated(sites: int) -> dict[str, object]:
    fleet = Fleet(sites)
    fleet.run(40)
    for site in range(sites):
        fleet.deploy(site)
    cold = fleet.seconds_until(lambda: not fleet.pending, _LIMIT_SECONDS)
    fleet.run(40)
    fleet.bound_pod("new", "node/s1-2=5ms")
    anchor = fleet.seconds_until(lambda: fleet.known_delay("s1-2", "s1-1") is not None, _LIMIT_SECONDS)
    fleet.add_node("late", site=2)
    joined = fleet.seconds_until(lambda: fleet.known_delay("late", "s2-0") is not None, _LIMIT_SECONDS)
    with fleet.scheduler.probing() as probing:
        unmeasured = probing.unmeasured().total()
    fleet.scheduler.see_pod(fleet.bound_pod("brief", "node/s1-2=5ms"), None)  # so that the needs are worked out again
    cost = fleet.timed(fleet.plan)
    watched = fleet.watched.pop("") + max(fleet.watched.values())
    return {
        "Nodes": f"{sites * SITE_SIZE:,}",
        "All anchors, from nothing, s": f"{cold:.0f}",
        "One more anchor, s": f"{anchor:.0f}",
        "One more node, s": f"{joined:.0f}",
        "Pods left unmeasured": unmeasured,
        "Most probes in a node's round": fleet.most["probes"],
        "Most peers in a NodeDelay": fleet.most["peers"],
        "Most writes to one, a minute": f"{60 * max(fleet.writes.values()) / fleet.now:.1f}",
        "Most bytes watched, a second": f"{watched / fleet.now:.0f}",
        "Largest NodeDelay, bytes": fleet.most["NodeDelay"],
        "Largest ProbeSet, bytes": fleet.most["ProbeSet"],
        "One plan, ms of CPU": f"{1000 * cost.total:.0f}",
        "  under the scheduler's lock": f"{1000 * cost.longest_lock:.0f}",
    }


def _bytes_per_full_report() -> float:
    """The worst case, in which bounds are so wide that every node reports all the peers that it may."""
    fleet, rng = Fleet(200), Random(1)
    names = list(fleet.nodes)
    tracemalloc.start()
    for name in names:
        readings = [Reading(peer, "live", rng.randrange(1000, 90_000)) for peer in rng.sample(names, MAX_PEERS)]
        body = reports.report(name, "192.0.2.1:9723", fleet.time(), readings)
        fleet.scheduler.see_node_delay(name, Report.of(typed(body, NodeDelay)))
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size / len(names)


def _real(sites: int, seconds: int) -> None:
    names, rng = [name for site in range(sites) for name in site_nodes(site)], Random(1)
    title(f"The real extender and API server, with {len(names):,} nodes and a running pod at each site")
    with rig(map(node, names)) as bench:
        bench.create(map(_pod, range(sites)))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(bench.api.create, (_report(name, rng) for name in names)))
        extender = bench.start_extender()
        row("", "writes a second", "extender's CPU", "megabytes (PSS)")
        wait_for(lambda: bench.metric("closeknit_active"), "the extender to take the Lease", 60)
        # Every agent's assignment is due at first, so the extender is writing as fast as it may.
        rate = len(names) / _MEAN_REFRESH_SECONDS
        with cpu_seconds([extender]) as used:
            writes, elapsed = _publish(bench, names, rate, seconds, rng)
        row("Agents publish", f"{writes / elapsed:.0f}", f"{used[extender.name] / elapsed:.1%}", megabytes(extender))
        assigned = sum(ASSIGNMENT in each["metadata"].get("annotations", ()) for each in bench.api.list("NodeDelay"))
        click.echo(
            f"Meanwhile it wrote {assigned:,} assignments. Its limit is {MAX_WRITES / PLAN_SECONDS:.0f} a second."
        )


def _publish(bench: Rig, names: list[str], rate: float, seconds: int, rng: Random) -> tuple[int, float]:
    """Returns the number of writes, and the time that they took."""
    began, chosen = time.monotonic(), rng.sample(names, round(rate * seconds))
    with ThreadPoolExecutor(8) as pool:
        writes = []
        for number, name in enumerate(chosen, 1):
            writes.append(pool.submit(bench.api.patch, "NodeDelay", name, _report(name, rng)))
            time.sleep(max(0, began + number / rate - time.monotonic()))
        for write in writes:
            write.result()
    return len(chosen), time.monotonic() - began


def _pod(site: int) -> Object:
    anchor, home, _ = site_nodes(site)
    spec = {"nodeName": home, "schedulerName": keys.SCHEDULER, "containers": [manifests.container("10m", "16Mi")]}
    return manifests.pod(f"app-{site}", spec, annotations={keys.MAX_DELAY: f"node/{anchor}=5ms"})


def _report(name: str, rng: Random) -> Object:
    """No agent runs, so nothing is sent to the address."""
    peers = site_nodes(int(name[1:].partition("-")[0]))
    readings = [Reading(peer, "live", rng.randrange(900, 1100)) for peer in peers if peer != name]
    return reports.report(name, "192.0.2.1:9723", time.time(), readings)


if __name__ == "__main__":
    main()
