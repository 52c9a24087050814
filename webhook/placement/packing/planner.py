"""The planner's entry point."""

from collections.abc import Collection, Sequence
from itertools import islice
from operator import attrgetter

from webhook.placement.packing.differing import pack_differing
from webhook.placement.packing.groups import pack_groups
from webhook.placement.packing.identical import pack_identical
from webhook.placement.packing.inputs import Demand, Host, domains_of
from webhook.placement.packing.merging import merge_alike


def pack(
    hosts: Sequence[Host], demands: Sequence[Demand], occupied: Collection[tuple[str, ...]] = ()
) -> list[list[str]] | None:
    """For each demand, one host name per pod, in tree order; None if the job does not fit.

    Packings are compared by, in turn:

    1. the number of new domains at each level, coarsest first, down to nodes;
    2. the total penalty of the hosts that get a pod;
    3. the capacity in the new domains, counted in the job's pods: first in the finest domain that holds the whole job,
       then at each level below it, then at each level above it;
    4. path, so the order of `hosts` never matters.

    The answer is optimal when all pods are identical and the search ends within `identical.MAX_STEPS`. With `groups`,
    the groups must also have one size and no domain yet, and their rule must follow the tree. Any other answer is
    valid, and the best that bounded work found. Groups are in tree order, and so are the pods of each.

    `occupied` lists the paths where the job already has pods. Their domains are not new, so added pods land as near
    as they can. It binds no `within` rule: to keep a rule's domain, leave the other hosts out of `allowed`.
    """
    merged, origins = merge_alike(demands)
    ordered = sorted(hosts, key=attrgetter("path"))
    taken = domains_of(occupied)
    if any(demand.groups for demand in demands):
        return pack_groups(ordered, demands, merged, origins, taken)
    if len(merged) == 1:
        pods = pack_identical(ordered, merged[0], bool(merged[0].avoids), taken)
        placement = None if pods is None else [pods]
    else:
        placement = pack_differing(ordered, merged, taken) if merged else []
    if placement is None:
        return None

    rank = {host.name: position for position, host in enumerate(ordered)}
    names: list[list[str]] = [[] for _ in demands]
    for origin, pods in zip(origins, placement, strict=True):
        queue = (name for name in sorted(pods, key=rank.__getitem__) for _ in range(pods[name]))
        for index in origin:
            names[index] = list(islice(queue, demands[index].count))
    return names
