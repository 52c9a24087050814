"""Seeded clusters and jobs for measuring the planner."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from benchmarks.planner_oracles import Case
from webhook.placement.packing import Demand, Groups, Host, slots


def cluster(rng: Random, nodes: int, *, rack: int = 16, block: int = 16, zones: int = 3) -> list[Host]:
    """Nodes of 8 GPUs and 96 CPUs, each used to a random degree, and one in eight with no GPUs.

    `rack` is in nodes and `block` in racks. The "fabric" rule cuts across the racks.
    """
    hosts = []
    for number in range(nodes):
        name, in_rack, in_block = f"n{number:04}", number // rack, number // (rack * block)
        gpus = rng.randint(0, 8) if rng.random() < 7 / 8 else 0
        cpus = min(96, 8 * gpus + rng.randint(0, 40))
        hosts.append(
            Host(
                name,
                (f"z{in_block % zones}", f"b{in_block}", f"r{in_rack % block}", f"m{number}", name),
                {"pods": 100, "gpu": gpus, "cpu": cpus, "memory": 6 * cpus + rng.randint(0, 100)},
                rng.choice([0, 0, 0, 250]),
                {"rack": in_rack, "block": in_block, "fabric": number % 3},
            )
        )
    return hosts


def request(gpus: int, cpus: int, memory: int) -> dict[str, int]:
    return {"pods": 1, "cpu": cpus, "memory": memory} | ({"gpu": gpus} if gpus else {})


def roles(rng: Random, hosts: list[Host], fill: float) -> list[Demand]:
    """GPU workers that take `fill` of the room for them, a larger chief, and CPU-only parameter servers."""
    names = frozenset(host.name for host in hosts)
    gpus = rng.choice([1, 2, 2, 4])
    worker = request(gpus, gpus * rng.randint(6, 12), gpus * rng.randint(30, 70))
    count = max(1, round(fill * sum(slots(host.free, worker) for host in hosts)))
    return [
        Demand(1, request(gpus, worker["cpu"] + rng.randint(4, 24), worker["memory"] + 40), names),
        Demand(count, worker, names),
        Demand(
            rng.randint(1, max(4, min(16, count // 4))),
            request(0, rng.randint(12, 48), rng.randint(60, 250)),
            names,
            avoids=rng.choice([frozenset(), frozenset(), frozenset({2})]),
        ),
    ]


def roomy(rng: Random, nodes: int) -> Case:
    hosts = _small_cluster(rng, nodes)
    return Case(hosts, roles(rng, hosts, rng.uniform(0.05, 0.6)))


def nearly_full(rng: Random, nodes: int) -> Case:
    hosts = _small_cluster(rng, nodes)
    return Case(hosts, roles(rng, hosts, rng.uniform(0.85, 0.99)))


def with_rules(rng: Random, nodes: int) -> Case:
    """Workers nearly fill a domain of one rule; the others follow the same rule, another, or none."""
    hosts = _small_cluster(rng, nodes)
    rule = rng.choice(["rack", "block", "fabric"])
    domain = rng.choice(hosts).domains[rule]
    sized = roles(rng, [host for host in hosts if host.domains[rule] == domain], rng.uniform(0.6, 1.0))
    rules = [rng.choice([rule, None]), rule, rng.choice([rule, "rack", "fabric", None])]
    names = frozenset(host.name for host in hosts)
    demands = [replace(demand, allowed=names, within=within) for demand, within in zip(sized, rules, strict=True)]
    return Case(hosts, demands, [host.path for host in rng.sample(hosts, rng.choice([0, 0, 2]))])


def many_sizes(rng: Random, nodes: int) -> Case:
    """Six sizes of pod that together want most of the free CPUs: too many states for the exact walk."""
    hosts = _small_cluster(rng, nodes)
    names = frozenset(host.name for host in hosts)
    share = rng.uniform(0.75, 0.95) * sum(host.free["cpu"] for host in hosts) / 6
    sizes = rng.sample(range(8, 44), 6)
    return Case(hosts, [Demand(max(1, round(share / cpus)), request(0, cpus, 5 * cpus), names) for cpus in sizes])


def volumes(rng: Random, nodes: int) -> Case:
    """One-pod demands of one size, each tied to a few hosts of its own."""
    hosts = _small_cluster(rng, nodes)
    pod = request(4, 24, 100)
    able = [host.name for host in hosts if slots(host.free, pod)] or [hosts[0].name]
    count = max(2, round(rng.uniform(0.5, 1.0) * len(able)))
    return Case(hosts, [Demand(1, pod, set(rng.choices(able, k=rng.randint(2, 6)))) for _ in range(count)])


def in_groups(rng: Random, nodes: int) -> Case:
    """A chief in no group, and two workloads whose pods and groups differ in size. Each group keeps to a rack."""
    hosts = _small_cluster(rng, nodes)
    chief, worker, _ = roles(rng, hosts, rng.uniform(0.1, 0.35))
    demands = [chief]
    for name, pod in (("first", worker.request), ("second", request(2, 16, 80))):
        size = rng.choice([2, 3, 4])
        of_pods = [(name, group) for group in range(max(1, min(6, worker.count // size))) for _ in range(size)]
        demands.append(Demand(len(of_pods), pod, worker.allowed, groups=Groups("rack", of_pods, {})))
    return Case(hosts, demands)


def planted(rng: Random, nodes: int, kinds: int) -> Case:
    """A job known to fit: random pods are added to every host until it takes no more, and the job is all of them."""
    hosts = _small_cluster(rng, nodes)
    names = frozenset(host.name for host in hosts)
    requests = [request(rng.choice([0, 1, 2, 4]), rng.randint(8, 40), rng.randint(40, 240)) for _ in range(kinds)]
    counts = [0] * kinds
    for host in hosts:
        free = dict(host.free)
        while fitting := [kind for kind in range(kinds) if slots(free, requests[kind])]:
            kind = rng.choice(fitting)
            counts[kind] += 1
            free = {resource: amount - requests[kind].get(resource, 0) for resource, amount in free.items()}
    return Case(hosts, [Demand(count, wanted, names) for count, wanted in zip(counts, requests, strict=True)])


def _small_cluster(rng: Random, nodes: int) -> list[Host]:
    return cluster(rng, nodes, rack=4 if nodes <= 32 else 8, block=rng.choice([2, 3]), zones=2)


FAMILIES: dict[str, Callable[[Random, int], Case]] = {
    "roomy": roomy,
    "nearly full": nearly_full,
    "with rules": with_rules,
    "many sizes": many_sizes,
    "volumes": volumes,
    "in groups": in_groups,
}
