"""Slow, plain judges of the planner. They share nothing with it but its input types."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from ortools.sat.python import cp_model

from webhook.placement.packing import Demand, Host

Path = tuple[str, ...]
Answer = list[list[str]]


class Case(NamedTuple):
    hosts: list[Host]
    demands: list[Demand]
    occupied: Sequence[Path] = ()


def violations(case: Case, answer: Answer) -> list[str]:
    """Every hard rule that an answer breaks."""
    hosts = {host.name: host for host in case.hosts}
    found = []
    used: Counter[tuple[str, str]] = Counter()
    rules: dict[str, list[Host]] = {}
    for index, (demand, names) in enumerate(zip(case.demands, answer, strict=True)):
        paths = [hosts[name].path for name in names]
        checks = {
            "has the wrong number of pods": len(names) != demand.count,
            "is on a host that is not allowed": not set(names) <= demand.allowed,
            "is not in tree order": not demand.groups and paths != sorted(paths),
            "has two pods on one host": index in demand.avoids and len(set(names)) < len(names),
            "meets a demand that it avoids": any(set(names) & set(answer[other]) for other in demand.avoids - {index}),
        }
        found += [f"demand {index} {problem}" for problem, failed in checks.items() if failed]
        for name in names:
            used.update({(name, resource): amount for resource, amount in demand.request.items()})
            if demand.within is not None:
                rules.setdefault(demand.within, []).append(hosts[name])
    found += [f"{name} lacks {key}" for (name, key), amount in used.items() if amount > hosts[name].free.get(key, 0)]
    found += [f"rule {rule} is broken" for rule, members in rules.items() if not _share_domain(members, rule)]
    return found + _split_groups(case, answer)


def _split_groups(case: Case, answer: Answer) -> list[str]:
    hosts = {host.name: host for host in case.hosts}
    used: dict[Hashable, set[Hashable]] = {}
    for demand, names in zip(case.demands, answer, strict=True):
        if demand.groups:
            for group, name in zip(demand.groups.of_pods, names, strict=True):
                domain = hosts[name].domains.get(demand.groups.rule)
                used.setdefault(group, set()).update((domain, demand.groups.pinned.get(group, domain)))
    return [f"group {group} is split" for group, domains in used.items() if len(domains) > 1 or None in domains]


def hosts_used(case: Case, answer: Answer) -> list[Host]:
    names = {name for names in answer for name in names}
    return [host for host in case.hosts if host.name in names]


def spread(case: Case, used: Sequence[Host]) -> list[int]:
    """The number of new domains at each level."""
    return [len(domains) for domains in _new_domains(case, used)]


def identical_score(case: Case, used: Sequence[Host]) -> list[int]:
    """The whole objective for one demand, written out as `pack` documents it."""
    (demand,) = case.demands
    allowed = [host for host in case.hosts if host.name in demand.allowed]
    in_rule = [host for host in allowed if _share_domain([host, used[0]], demand.within)]
    new = _new_domains(case, used)
    shared = 0 if case.occupied else sum(len(domains) == 1 for domains in new)

    def room(level: int, hosts: list[Host]) -> int:
        return sum(_fitting(host, demand) for host in hosts if host.path[: level + 1] in new[level])

    inside = [room(level, in_rule) for level in range(max(shared - 1, 0), len(new))]
    if not case.occupied and not shared:  # Nothing finer than the rule's own domain holds the job.
        inside.insert(0, sum(_fitting(host, demand) for host in in_rule))
    around = [room(level, allowed) for level in range(shared - 2, -1, -1)]
    return [*map(len, new), sum(host.penalty for host in used), *inside, *around]


def brute_force(case: Case) -> list[int] | None:
    """The best `identical_score` over every set of hosts that holds the one demand."""
    (demand,) = case.demands
    hosts = [host for host in case.hosts if host.name in demand.allowed and _fitting(host, demand)]
    scores = (
        identical_score(case, used)
        for size in range(1, demand.count + 1)
        for used in combinations(hosts, size)
        if _pods_held(used, demand) >= demand.count and _share_domain(used, demand.within)
    )
    return min(scores, default=None)


def _pods_held(hosts: Iterable[Host], demand: Demand) -> int:
    """With groups, which must have one size, only those in whole groups count."""
    held: Counter[Hashable] = Counter()
    for host in hosts:
        domain = host.domains.get(demand.groups.rule) if demand.groups else "anywhere"
        held[domain] += 1 if demand.avoids else _fitting(host, demand)
    size = demand.count // len(set(demand.groups.of_pods)) if demand.groups else 1
    return sum(pods - pods % size for domain, pods in held.items() if domain is not None)


class UndecidedError(Exception):
    """The solver ran out of effort before it had a proof."""


def solver_spread(case: Case, effort: float = 5.0, *, fit_only: bool = False) -> list[int] | None:
    """The least `spread`, proved level by level by CP-SAT; None if the job cannot fit; [] if `fit_only` and it can."""
    model = cp_model.CpModel()
    present = _add_hard_rules(model, case)
    least = []
    for level, domains in enumerate(_new_domains(case, case.hosts)):
        entered = {domain: model.new_bool_var("") for domain in sorted(domains)}
        for (_, position), is_present in present.items():
            if (domain := case.hosts[position].path[: level + 1]) in entered:
                model.add_implication(is_present, entered[domain])
        if not fit_only:
            model.minimize(sum(entered.values()))
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.linearization_level = 2
        solver.parameters.max_deterministic_time = effort
        status = solver.solve(model)
        if status == cp_model.INFEASIBLE:
            return None
        if fit_only and status in (cp_model.FEASIBLE, cp_model.OPTIMAL):
            return []
        if status != cp_model.OPTIMAL:
            raise UndecidedError
        least.append(round(solver.objective_value))
        model.add(sum(entered.values()) == least[-1])
    return least


def _add_hard_rules(model: cp_model.CpModel, case: Case) -> dict[tuple[int, int], cp_model.IntVar]:
    """Returns, by index of demand and host, whether the host has pods of that demand."""
    pods, present = {}, {}
    for index, demand in enumerate(case.demands):
        for position, host in enumerate(case.hosts):
            most = min(_fitting(host, demand), 1 if index in demand.avoids else demand.count)
            if most and host.name in demand.allowed and _share_domain([host], demand.within):
                pods[index, position] = model.new_int_var(0, most, "")
                present[index, position] = model.new_bool_var("")
                model.add(pods[index, position] <= most * present[index, position])
        model.add(sum(count for (owner, _), count in pods.items() if owner == index) == demand.count)

    for position, host in enumerate(case.hosts):
        here = {index: demand for index, demand in enumerate(case.demands) if (index, position) in pods}
        for resource in sorted({resource for demand in here.values() for resource in demand.request}):
            load = sum(demand.request.get(resource, 0) * pods[index, position] for index, demand in here.items())
            model.add(load <= host.free[resource])
        for first, second in combinations(here, 2):
            if second in here[first].avoids:
                model.add_at_most_one(present[first, position], present[second, position])

    _add_within_rules(model, case, present)
    _add_groups(model, case, pods)
    return present


def _add_within_rules(model: cp_model.CpModel, case: Case, present: dict[tuple[int, int], cp_model.IntVar]) -> None:
    for rule in sorted({demand.within for demand in case.demands if demand.within is not None}):
        chosen = {host.domains[rule]: model.new_bool_var("") for host in case.hosts if rule in host.domains}
        model.add_at_most_one(chosen.values())
        for (index, position), is_present in present.items():
            if case.demands[index].within == rule:
                model.add_implication(is_present, chosen[case.hosts[position].domains[rule]])


def _add_groups(model: cp_model.CpModel, case: Case, pods: dict[tuple[int, int], cp_model.IntVar]) -> None:
    """For groups that are not pinned."""
    chosen: dict[Hashable, dict[Hashable, cp_model.IntVar]] = {}
    for index, demand in enumerate(case.demands):
        if demand.groups is None:
            continue
        rule, sizes = demand.groups.rule, Counter(demand.groups.of_pods)
        held: dict[Hashable, list[cp_model.IntVar]] = {host.domains[rule]: [] for host in case.hosts}
        for position, host in enumerate(case.hosts):
            held[host.domains[rule]] += [pods[index, position]] if (index, position) in pods else []
        for group in (group for group in sizes if group not in chosen):
            chosen[group] = {domain: model.new_bool_var("") for domain in held}
            model.add_exactly_one(chosen[group].values())
        for domain, counts in held.items():
            model.add(sum(counts) == sum(size * chosen[group][domain] for group, size in sizes.items()))


def _fitting(host: Host, demand: Demand) -> int:
    return max(0, min(host.free.get(resource, 0) // amount for resource, amount in demand.request.items()))


def _share_domain(hosts: Sequence[Host], rule: str | None) -> bool:
    if rule is None:
        return True
    return all(rule in host.domains for host in hosts) and len({host.domains[rule] for host in hosts}) == 1


def _new_domains(case: Case, hosts: Iterable[Host]) -> list[set[Path]]:
    paths = [host.path for host in hosts]
    depths = range(1, len(case.hosts[0].path) + 1)
    return [{path[:depth] for path in paths} - {path[:depth] for path in case.occupied} for depth in depths]
