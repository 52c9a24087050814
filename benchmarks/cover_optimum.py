"""The least backup room for pods that are already placed, by CP-SAT. It shares only its input type with the solver."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import gcd
from statistics import fmean
from typing import NamedTuple

from ortools.sat.python import cp_model

from webhook.model.resources import Resources
from webhook.placement.cover import Need

# CP-SAT counts in integers: the objective is in millionths of a mean request.
_SCALE = 1_000_000


class Optimum(NamedTuple):
    """In the units of `cost`. The true optimum lies between `bound` and `found`."""

    found: float
    bound: float
    assignment: dict[str, str]

    @property
    def proved(self) -> bool:
        return self.found <= self.bound * 1.001


class _Arrival(NamedTuple):
    home: str
    units: int
    is_here: cp_model.IntVar


def weights(needs: Iterable[Need]) -> dict[str, float]:
    """One mean request of each resource costs 1. Pod slots are free, unless nothing else is requested."""
    asked = defaultdict(list)
    for need in needs:
        for resource, units in need.request.items():
            if units:
                asked[resource].append(units)
    return {name: 1 / fmean(units) for name, units in asked.items() if name != "pods"} or {"pods": 1.0}


def cost(needs: Iterable[Need], amounts: Iterable[Resources]) -> float:
    """Room, or requests, as one number."""
    weight = weights(needs)
    return sum(weight.get(name, 0) * units for amount in amounts for name, units in amount.items())


def least_room(
    needs: Sequence[Need], room: Mapping[str, Resources], effort: float = 10.0, hint: Mapping[str, str] | None = None
) -> Optimum:
    """Covers all of `needs`, or raises ValueError. `effort` is CP-SAT's deterministic time; `hint` a first answer."""
    model = cp_model.CpModel()
    weight, unit = weights(needs), _units(needs)
    chosen = {(need.uid, node): model.new_bool_var("") for need in needs for node in sorted(need.options)}
    arrivals: dict[tuple[str, str], list[_Arrival]] = defaultdict(list)
    for need in needs:
        model.add_exactly_one(chosen[need.uid, node] for node in sorted(need.options))
        for node in sorted(need.options):
            for name, units in need.request.items():
                arrivals[node, name].append(_Arrival(need.home, units // unit[name], chosen[need.uid, node]))

    costs = []
    for (node, name), pods in arrivals.items():
        held = _held(model, pods, max(0, room.get(node, {}).get(name, 0)) // unit[name])
        if name in weight:
            _tighten(model, pods, held)
            costs.append(round(_SCALE * weight[name] * unit[name]) * held)
    model.minimize(sum(costs))
    if hint:
        _start_from(model, [chosen[pair] for pair in hint.items()])

    solver = _solver(effort)
    if (status := solver.solve(model)) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise ValueError(f"CP-SAT found no way to cover every pod: {solver.status_name(status)}")
    assignment = {uid: node for (uid, node), is_here in chosen.items() if solver.value(is_here)}
    return Optimum(solver.objective_value / _SCALE, solver.best_objective_bound / _SCALE, assignment)


def _held(model: cp_model.CpModel, pods: list[_Arrival], most: int) -> cp_model.IntVar:
    """One node's backup room in one resource: enough for the pods of any one home."""
    held = model.new_int_var(0, most, "")
    for home in sorted({pod.home for pod in pods}):
        model.add(sum(pod.units * pod.is_here for pod in pods if pod.home == home) <= held)
    return held


def _tighten(model: cp_model.CpModel, pods: list[_Arrival], held: cp_model.IntVar) -> None:
    """Room is at least the largest pod, counted in steps between sizes. That is implied, but makes proofs quicker."""
    sizes = sorted({pod.units for pod in pods} - {0})
    reaches = {size: model.new_bool_var("") for size in sizes}
    for smaller, larger in pairwise(sizes):
        model.add_implication(reaches[larger], reaches[smaller])
    for pod in pods:
        if pod.units:
            model.add_implication(pod.is_here, reaches[pod.units])
    model.add(sum((size - below) * reaches[size] for below, size in pairwise([0, *sizes])) <= held)


def _start_from(model: cp_model.CpModel, choices: list[cp_model.IntVar]) -> None:
    """CP-SAT may ignore a partial hint, so work out every other variable first."""
    fixed = model.clone()
    fixed.add_bool_and(choices)
    solver = _solver(1.0)
    if solver.solve(fixed) == cp_model.OPTIMAL:
        for index, value in enumerate(solver.response_proto.solution):
            model.add_hint(model.get_int_var_from_proto_index(index), value)


def _solver(effort: float) -> cp_model.CpSolver:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2
    solver.parameters.max_deterministic_time = effort
    return solver


def _units(needs: Iterable[Need]) -> dict[str, int]:
    """The greatest common divisor of each resource's requests: small domains give CP-SAT tighter bounds."""
    unit: dict[str, int] = {}
    for need in needs:
        for resource, units in need.request.items():
            unit[resource] = gcd(unit.get(resource, 0), units)
    return {resource: units or 1 for resource, units in unit.items()}
