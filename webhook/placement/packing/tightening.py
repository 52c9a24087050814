"""Turn a placement of pods that differ into a tight one.

A small scope is solved exactly. A large one gets a few first drafts, each from a different view of the job. Each is
improved by emptying domains, coarsest first, and the best is solved exactly within its own domains if they are few.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from webhook.placement.packing.fitting import Fitter
from webhook.placement.packing.identical import pack_identical
from webhook.placement.packing.inputs import Demand, Path, domains_of, left_after
from webhook.placement.packing.job import Budget, Job, Placement, Scope, TooLargeError
from webhook.placement.packing.layout import Layout

# Planning demands one by one takes a pass over the scope for each.
MOST_DEMANDS_IN_TURN = 4
STEPS_PER_HOST = 40  # What one call of `pack_identical` is charged.


def tighten(fitter: Fitter, scope: Scope, depth: int, placement: Placement, budget: Budget) -> Placement:
    """`depth` is where the scope begins: domains above it are the same for every placement."""
    job = fitter.job

    def cost(placement: Placement) -> int:
        return job.cost(placement, depth)

    def solved(part: Scope, best: Placement) -> Placement | None:
        try:
            return fitter.counting(part).cheaper_placement(part, depth, cost(best), budget) or best
        except TooLargeError:
            return None

    drafts = [draft for draft in _drafts(fitter, scope, depth, budget) if draft] or [placement]
    drained = [_drained(job, scope, depth, draft, budget) for draft in sorted(drafts, key=cost)]
    best = min(*drained, placement, key=cost)
    for finer in range(depth, job.levels + 1):
        if exact := solved(job.around(best, scope, finer), best):
            return exact
    return best


def _drafts(fitter: Fitter, scope: Scope, depth: int, budget: Budget) -> Iterator[Placement | None]:
    job = fitter.job
    yield _by_padding(fitter, scope, budget)
    if len(job.demands) <= MOST_DEMANDS_IN_TURN and not budget.is_spent:
        yield _in_turn(job, scope, budget)
    yield _by_descent(fitter, scope, depth, budget)


def _by_descent(fitter: Fitter, scope: Scope, depth: int, budget: Budget) -> Placement | None:
    """Level by level, fill the most useful domains first and keep only those that were needed."""
    job = fitter.job
    worth = dict.fromkeys(scope.names, 0.0)
    for index, usable in scope.usable.items():
        demand = job.demands[index]
        most = 1 if index in demand.avoids else demand.count
        share = job.sizes[index] * demand.count / job.max_pods(index, usable)
        for name in usable:
            worth[name] += share * min(job.slots[index][name], most)
    budget.spend(2 * sum(map(len, scope.usable.values())))

    placement = None
    for finer in range(depth + 1, job.levels + 1):
        if placement and budget.is_spent:
            break
        domains = job.domains(sorted(scope.names, key=lambda name: (-worth[name], job.hosts[name].penalty)), finer)
        ranked = sorted(domains, key=lambda at: (at not in job.occupied, -sum(map(worth.__getitem__, domains[at]))))
        fitted = fitter.fit(Scope([name for domain in ranked for name in domains[domain]], scope.usable), budget)
        if not (placement := fitted or placement):
            break
        placement = _drained_at(job, scope, finer, placement, budget)
        scope = job.around(placement, scope, finer)
    return placement


def _in_turn(job: Job, scope: Scope, budget: Budget) -> Placement | None:
    """The bulkiest demand first, then each of the others as near to those before it as it can be."""
    hosts = {name: job.hosts[name] for name in scope.names}
    occupied = job.occupied
    placement: Placement = [{} for _ in job.demands]
    for index in job.by_bulk:
        demand = job.demands[index]
        allowed = set(scope.usable[index]).difference(*(placement[other] for other in demand.avoids))
        budget.spend(STEPS_PER_HOST * len(allowed))
        alone = replace(demand, allowed=allowed, within=None)
        pods = pack_identical(list(hosts.values()), alone, index in demand.avoids, occupied)
        if pods is None:
            return None
        placement[index] = pods
        for name, count in pods.items():
            hosts[name] = replace(hosts[name], free=left_after(hosts[name].free, demand.request, count))
        occupied = occupied | domains_of(hosts[name].path for name in pods)
    return placement


def _by_padding(fitter: Fitter, scope: Scope, budget: Budget) -> Placement | None:
    """Choose hosts as if the whole job were pods of the bulkiest demand, then fit the real ones in or near them."""
    job = fitter.job
    lead = job.by_bulk[0]
    demand, usable = job.demands[lead], scope.usable[lead]
    bulk = sum(size * each.count for size, each in zip(job.sizes, job.demands, strict=True))
    padded = Demand(min(ceil(bulk / job.sizes[lead]), job.max_pods(lead, usable)), demand.request, usable)
    budget.spend(STEPS_PER_HOST * len(usable))
    pods = pack_identical([job.hosts[name] for name in scope.names], padded, lead in demand.avoids, job.occupied)
    if pods is None:
        return None
    near = job.occupied | domains_of(job.hosts[name].path for name in pods)

    def distance(name: str) -> int:
        path = job.hosts[name].path
        return next((steps for steps in range(job.levels) if path[: job.levels - steps] in near), job.levels)

    return fitter.fit(Scope(sorted(scope.names, key=distance), scope.usable), budget)


def _drained(job: Job, scope: Scope, depth: int, placement: Placement, budget: Budget) -> Placement:
    for finer in range(depth + 1, job.levels + 1):
        if budget.is_spent:
            break
        placement = _drained_at(job, scope, finer, placement, budget)
        scope = job.around(placement, scope, finer)
    return placement


def _drained_at(job: Job, scope: Scope, depth: int, placement: Placement, budget: Budget) -> Placement:
    """Empty what domains of one level can be emptied into the others in use."""
    load: dict[Path, float] = defaultdict(float)
    for size, pods in zip(job.sizes, placement, strict=True):
        for name, count in pods.items():
            load[job.hosts[name].path[:depth]] += size * count
    if len(load) == 1 and not job.occupied:
        return placement

    scope = job.around(placement, scope, depth)
    members = job.domains(scope.names, depth)
    with budget.share(6) as share:
        layout = Layout(job, scope, share)
        layout.load(placement)
        for domain in sorted(load.keys() - job.occupied, key=lambda domain: (load[domain], domain)):
            if not layout.drain(members[domain]) and share.is_spent:
                break
    return layout.placement
