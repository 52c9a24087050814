"""Pack unlike pods one demand at a time, each exactly and next to those before it."""

from collections.abc import Sequence, Set
from dataclasses import replace

from webhook.placement.packing.inputs import Demand, Host, Path, domains_of, left_after
from webhook.placement.packing.like import pack_like


def pack_unlike(hosts: Sequence[Host], demands: Sequence[Demand], occupied: Set[Path]) -> list[dict[str, int]] | None:
    current = {host.name: host for host in hosts}
    placement: list[dict[str, int]] = [{} for _ in demands]
    chosen: dict[str, object] = {}
    for index in sorted(range(len(demands)), key=lambda index: -demands[index].count):
        demand, rule = demands[index], demands[index].within
        allowed = set(demand.allowed).difference(*(placement[other] for other in demand.avoids))
        if rule is not None and rule in chosen:
            allowed &= {host.name for host in hosts if host.domains.get(rule) == chosen[rule]}
        pods = pack_like(list(current.values()), replace(demand, allowed=allowed), index in demand.avoids, occupied)
        if pods is None:
            return None
        placement[index] = pods
        for name, count in pods.items():
            current[name] = replace(current[name], free=left_after(current[name].free, demand.request, count))
            if rule is not None:
                chosen[rule] = current[name].domains[rule]
        occupied = occupied | domains_of(current[name].path for name in pods)
    return placement
