"""How good and how fast the planner is: `python -m benchmarks.planner`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from random import Random
from time import process_time

import click

from benchmarks.manifests import gpu_nodes
from benchmarks.planner_cases import FAMILIES, cluster, planted, request, roles
from benchmarks.planner_oracles import Case, UndecidedError, hosts_used, solver_spread, spread, violations
from benchmarks.preemption_cases import Case as Cluster
from benchmarks.report import narrow_row, row
from webhook.placement.packing import Demand, Groups, Host, pack, slots

ACROSS = "example.com/domain"


def verdict(case: Case, effort: float = 5.0) -> str:
    """How the planner's answer compares with what CP-SAT can prove."""
    answer = pack(*case)
    if answer is not None and (broken := violations(case, answer)):
        raise AssertionError(broken)
    try:
        least = solver_spread(case, effort, fit_only=answer is None)
    except UndecidedError:
        return "undecided" if answer is None else "unproved"
    if answer is None:
        return "no fit" if least is None else "refused"
    found = spread(case, hosts_used(case, answer))
    if least is None or found < least:
        raise AssertionError(f"the planner's {found} beats the solver's {least}")
    if found == least:
        return "optimal"
    # These clusters have one node per machine, so the last two levels both count nodes.
    return "more nodes" if found[:-2] == least[:-2] else "more racks"


def quality(sizes: tuple[int, ...], cases: int, effort: float) -> None:
    columns = ["optimal", "more nodes", "more racks", "unproved", "refused", "no fit", "undecided"]
    click.echo("Pods that differ, against CP-SAT. More racks: or blocks, or zones. Unproved: placed, optimum unknown.")
    click.echo("Refused: although it fits. Undecided: refused, and the solver could not tell.\n")
    narrow_row("family", "nodes", *columns)
    for name, make in FAMILIES.items():
        for nodes in sizes:
            seen = Counter(verdict(make(Random(f"{name} {nodes} {seed}"), nodes), effort) for seed in range(cases))
            narrow_row(name, nodes, *(seen[column] for column in columns))


def refusals(sizes: tuple[int, ...], cases: int) -> None:
    kinds = (2, 3, 6)
    click.echo(f"\nRefusals in {cases} jobs that fit by construction and leave no room for one more pod.\n")
    narrow_row("nodes", *(f"{count} sizes" for count in kinds))
    for nodes in sizes:
        jobs = ([planted(Random(f"{nodes} {count} {seed}"), nodes, count) for seed in range(cases)] for count in kinds)
        narrow_row(nodes, *(sum(pack(*case) is None for case in group) for group in jobs))


def timed_jobs(hosts: list[Host], pods: int) -> Iterator[tuple[str, list[Demand]]]:
    names = frozenset(host.name for host in hosts)
    small = request(1, 8, 40)
    yield "1 GPU", [Demand(pods, small, names)]
    yield "4 GPUs", [Demand(pods, request(4, 32, 160), names)]
    yield "one a node", [Demand(pods, small, names, avoids=frozenset({0}))]
    yield "within", [Demand(pods, small, names, "rack" if pods <= 64 else "block")]
    chief, worker, server = roles(Random(pods), hosts, 0)
    yield "3 roles", [chief, replace(worker, count=pods - 5, request=small), replace(server, count=4)]
    able = [host.name for host in hosts if slots(host.free, small)]
    rng = Random(pods)
    yield "volumes", [Demand(1, small, frozenset(rng.sample(able, 16))) for _ in range(pods)]


def speed() -> None:
    click.echo("\nCPU milliseconds to plan, best of 3. *: the job does not fit.\n")
    narrow_row("nodes", "pods", *(name for name, _ in timed_jobs(cluster(Random(0), 100), 16)))
    for nodes in (100, 1000, 5000):
        hosts = cluster(Random(nodes), nodes)
        for pods in (16, 128, 1024):
            narrow_row(nodes, pods, *(_time(hosts, demands) for _, demands in timed_jobs(hosts, pods)))


def _time(hosts: list[Host], demands: list[Demand]) -> str:
    times = []
    for _ in range(3):
        start = process_time()
        answer = pack(hosts, demands)
        times.append(process_time() - start)
    return f"{1000 * min(times):.0f}{'*' if answer is None else ''}"


def groups(nodes: int = 5000, pods: int = 1024, size: int = 16) -> None:
    click.echo(f"\n{pods:,} pods on {nodes:,} nodes, in groups of {size}: CPU milliseconds, best of 7.")
    click.echo("Packer: on nodes that are used at random. Across: by a label that does not follow the tree.")
    click.echo("Decision: all of the extender's planning, with that share of the nodes taken.\n")
    row("", "no groups", "groups", "ratio")
    hosts = cluster(Random(nodes), nodes)
    hosts = [replace(host, domains={**host.domains, "across": number // 18}) for number, host in enumerate(hosts)]
    names, of_pods = frozenset(host.name for host in hosts), [pod // size for pod in range(pods)]
    for gpus, rule in ((1, "rack"), (2, "rack"), (2, "across")):
        plain = Demand(pods, request(gpus, 8 * gpus, 40 * gpus), names)
        grouped = replace(plain, groups=Groups(rule, of_pods, {}))
        _compare(f"packer, {gpus} GPU, {rule}", partial(pack, hosts, [plain]), partial(pack, hosts, [grouped]))
    labelled = gpu_nodes(nodes)
    for number, made in enumerate(labelled):
        made["metadata"]["labels"][ACROSS] = f"c{number // 18}"
    for (name, level), (gpus, taken) in product((("rack", "rack"), ("across", ACROSS)), ((1, 0.3), (4, 0.3), (8, 0.0))):
        plain_job, rng = Cluster.on(labelled), Random(nodes)
        plain_job.run("other", [node for node in plain_job.cache.nodes if rng.random() < taken], 8)
        grouped_job = Cluster(plain_job.cache)
        plain_job.want(pods, gpus)
        grouped_job.want(pods, gpus, group_within=level, group_size=str(size))
        plans = (partial(_planned, job) for job in (plain_job, grouped_job))
        _compare(f"decision, {gpus} GPU, {taken:.0%}, {name}", *plans)


def _planned(job: Cluster) -> dict[str, str]:
    return job.decide().nodes


def _compare(name: str, *plans: Callable[[], object]) -> None:
    times: list[list[float]] = [[] for _ in plans]
    for _ in range(7):
        for plan, taken in zip(plans, times, strict=True):
            start = process_time()
            if not plan():
                raise AssertionError(f"{name}: the job does not fit")
            taken.append(1000 * (process_time() - start))
    plain, grouped = map(min, times)
    row(name, f"{plain:.0f}", f"{grouped:.0f}", f"{grouped / plain:.2f}")


@click.command(help=__doc__)
@click.option("--cases", default=40, show_default=True, help="Cases per family and size; 0 skips the comparison.")
@click.option("--nodes", multiple=True, default=(24, 96), show_default=True, help="Cluster sizes to compare on.")
@click.option("--effort", default=1.0, show_default=True, help="CP-SAT's deterministic time limit for each level.")
@click.option("--times/--no-times", default=True, help="Measure planning time.")
@click.option("--groups/--no-groups", "with_groups", default=True, help="Compare the time with and without groups.")
def main(cases: int, nodes: tuple[int, ...], effort: float, times: bool, with_groups: bool) -> None:
    if cases:
        quality(nodes, cases, effort)
        refusals(nodes, cases)
    if times:
        speed()
    if with_groups:
        groups()


if __name__ == "__main__":
    main()
