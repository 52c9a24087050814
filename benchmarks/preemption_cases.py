"""Full clusters for a job to preempt on, and the best victims by brute force."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, combinations_with_replacement, product
from random import Random

from benchmarks.manifests import BLOCK, GPU, RACK, container, gpu_nodes, pod
from sandbox.api import Object
from sandbox.nodes import node
from webhook.model.meta import typed
from webhook.model.objects import DisruptionBudget, Node
from webhook.model.pods import Pod
from webhook.model.resources import fits, less, total
from webhook.placement.nodes import node_info
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.inputs import Batch, Circumstances, Decision
from webhook.scheduling.planner.plan import decide
from webhook.scheduling.planner.work import work_of
from webhook.scheduling.settings import Settings

URGENT = 100
FAMILIES = ("whole nodes", "shared nodes", "priorities", "within", "two roles", "budgets", "groups")

Rank = tuple[tuple[int, ...], tuple[int, ...]]  # the work stopped at priorities 1 and 0, then the domains used


@dataclass
class Case:
    cache: ClusterCache
    pods: list[PodInfo] = field(default_factory=list)  # of the job that preempts
    units: dict[str, list[PodInfo]] = field(default_factory=dict)  # the running jobs and lone pods
    allowed: dict[str, int] = field(default_factory=dict)  # disruptions, by unit

    @classmethod
    def on(cls, nodes: Iterable[Object]) -> "Case":
        cache = ClusterCache(Settings(namespace="closeknit"))
        for made in nodes:
            cache.set_node(made["metadata"]["name"], node_info(typed(made, Node)))
        return cls(cache)

    def run(self, name: str, nodes: Sequence[str], gpus: int, priority: int = 0, **keys: str) -> None:
        """A job, or with one node a lone pod."""
        labels = {"app": name} | ({"closeknit.io/job": name} if len(nodes) > 1 else {})
        self.units[name] = [_pod(f"{name}-{n}", on, gpus, priority, labels, keys) for n, on in enumerate(nodes)]
        for each in self.units[name]:
            self.cache.move_pod(None, each)

    def allow(self, name: str, disruptions: int) -> None:
        self.allowed[name] = disruptions
        made = {"spec": {"selector": {"matchLabels": {"app": name}}}, "status": {"disruptionsAllowed": disruptions}}
        self.cache.set_budget("ns", name, typed(made | {"metadata": {"name": name}}, DisruptionBudget))

    def want(self, size: int, gpus: int, **keys: str) -> None:
        first, labels = len(self.pods), {"closeknit.io/job": "urgent"}
        self.pods += [_pod(f"urgent-{first + n}", "", gpus, URGENT, labels, keys, "urgent") for n in range(size)]

    def decide(self) -> Decision:
        given = Circumstances(
            snapshot=Snapshot(self.cache),
            placed=(),
            filter_results={},
            begun=None,
            reserved_node=None,
            may_preempt=True,
            may_move=False,
            being_moved=(),
            lately_moved=(),
            overtakers=tuple,
            others_victims=tuple,
            is_broken=lambda _: False,
        )
        return decide(Batch(self.pods, []), given)


def _pod(
    name: str, on: str, gpus: int, priority: int, labels: Object, keys: dict[str, str], owner: str = ""
) -> PodInfo:
    spec = {"nodeName": on, "priority": priority, "containers": [container("1", "1Gi", gpus)]}
    annotations = {f"closeknit.io/{key.replace('_', '-')}": value for key, value in keys.items()}
    owners = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "controller": True}] if owner else []
    made = pod(name, spec, namespace="ns", labels=labels, annotations=annotations, ownerReferences=owners)
    info = pod_info(typed(made, Pod))
    assert info is not None
    return info


def small(family: str, seed: int) -> Case:
    """Six to nine nodes of 4 GPUs in three racks, nearly full, with up to twelve jobs and lone pods."""
    rng = Random(f"{family} {seed}")
    names = [f"r{rack}-{slot}" for rack in range(3) for slot in range(rng.randint(2, 3))]
    case = Case.on(node(name, {BLOCK: f"b{int(name[1]) // 2}", RACK: name[:2]}, cpu="64", gpus=4) for name in names)
    sizes = [4] if family == "whole nodes" else [1, 2, 2, 4]
    for number in range(12):
        gpus = rng.choice(sizes)
        slots = [name for name in names for _ in range(case.cache.usage.free(name)[GPU] // gpus)]
        if slots:
            nodes = rng.sample(slots, min(len(slots), rng.choice([1, 1, 2, 2, 3, 4, 6])))
            priority = rng.randint(0, 1) if family == "priorities" else 0
            is_covered = family == "budgets" and rng.random() < 0.5
            case.run(f"j{number}", nodes, gpus, priority, restart=rng.choice(["job", "task"]))
            if is_covered:
                case.allow(f"j{number}", rng.randint(0, len(nodes)))
    if family == "two roles":
        case.want(1, 1)
    if family == "within":
        case.want(rng.randint(2, 3), rng.choice([2, 4]), within="rack")
    elif family == "groups":
        case.want(4, rng.choice([2, 4]), group_within="rack", group_size="2")
    else:
        case.want(rng.randint(2, 4), rng.choice(sizes[-2:]))
    return case


def large(nodes: int, gpus: int, job_sizes: Sequence[int], *, scattered: bool = False) -> Case:
    """Full nodes of 8 GPUs. Each running pod holds `gpus`, and a job of size 1 is a lone pod."""
    rng, case = Random(nodes), Case.on(gpu_nodes(nodes))
    slots = [name for name in case.cache.nodes for _ in range(8 // gpus)]
    if scattered:
        rng.shuffle(slots)
    while slots:
        size = min(len(slots), rng.choice(job_sizes))
        case.run(f"j{len(case.units)}", [slots.pop() for _ in range(size)], gpus)
    return case


def rank_of(case: Case, nodes: Sequence[str], victims: Iterable[PodInfo]) -> Rank | None:
    """None if the pods would not fit on these nodes without the victims, or if that breaks a rule or a budget."""
    victims, paths = list(victims), [case.cache.topology.path(name) for name in nodes]
    for name in set(nodes):
        free = total([case.cache.usage.free(name), *(victim.request for victim in victims if victim.node == name)])
        if not fits(total(each.request for each, on in zip(case.pods, nodes, strict=True) if on == name), free):
            return None
    spread = tuple(len({path[:depth] for path in paths}) for depth in range(1, len(paths[0]) + 1))
    if case.pods[0].spec.intent.within and spread[1] > 1:
        return None
    if (size := case.pods[0].spec.intent.group_size) and any(
        len({path[:2] for path in paths[start : start + size]}) > 1 for start in range(0, len(paths), size)
    ):
        return None
    work = [0, 0, 0, 0]
    for name, taken in Counter(victim.labels["app"] for victim in victims).items():
        pods = case.units[name]
        stops_whole = pods[0].job is not None and pods[0].spec.intent.restarts_job
        if (len(pods) if stops_whole else taken) > case.allowed.get(name, len(pods)):
            return None
        work[2 - 2 * pods[0].priority] += sum(work_of(each.request) for each in pods)
        work[3 - 2 * pods[0].priority] += len(pods) > 1  # of equal work, the fewest jobs
    return tuple(work), spread


def optimum(case: Case) -> Rank | None:
    """Tries every placement, with every least set of victims on each of its nodes."""
    kinds = Counter(each.request[GPU] for each in case.pods)
    ranks = []
    for parts in product(*(combinations_with_replacement(case.cache.nodes, size) for size in kinds.values())):
        nodes = [name for part in parts for name in part]
        for victims in product(*(list(_ways_to_clear(case, name, nodes)) for name in set(nodes))):
            ranks.append(rank_of(case, nodes, (victim for some in victims for victim in some)))
    return min(filter(None, ranks), default=None)


def _ways_to_clear(case: Case, name: str, nodes: Sequence[str]) -> Iterator[tuple[PodInfo, ...]]:
    wanted = total(each.request for each, on in zip(case.pods, nodes, strict=True) if on == name)
    lacking, bound = less(wanted, case.cache.usage.free(name))[GPU], list(case.cache.usage.bound(name))
    for size in range(len(bound) + 1):
        for victims in combinations(bound, size):
            held = [victim.request[GPU] for victim in victims]
            if sum(held) >= lacking and all(sum(held) - each < lacking for each in held):
                yield victims


def achieved(case: Case) -> Rank | None:
    """The rank of closeknit's own answer, which must be valid. None if the job waits."""
    decision = case.decide()
    if not decision.nodes:
        return None
    victims = decision.preemption.victims if decision.preemption else ()
    nodes = [decision.nodes[each.uid] for each in case.pods]
    rank = rank_of(case, nodes, victims)
    assert rank is not None, "the answer breaks a rule"
    for spared in victims:
        assert rank_of(case, nodes, (each for each in victims if each is not spared)) is None, "a needless victim"
    return rank
