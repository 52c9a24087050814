"""Says where the real cluster may decide otherwise, for the pods that it concerns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from webhook.model import keys
from webhook.model.routing import unread_edge_labels
from webhook.model.workloads import owner_of
from webhook.placement.devices.index import UNKNOWN, DeviceIndex
from webhook.scheduling.cache.cache import ClusterCache
from webhook.simulator.api import footprint, unmodelled_devices
from webhook.simulator.applying import Entry
from webhook.simulator.volumes import Storage
from webhook.views.topology import unused_levels
from webhook.views.words import some

NOT_MODELLED = "namespaces' labels, preferred rules, unbound volumes, partial GPUs, RuntimeClasses and other webhooks"
_SAVE = "kubectl get deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates -A -o yaml"


def caveats(cache: ClusterCache, storage: Storage, entries: Sequence[Entry]) -> list[str]:
    concerned: defaultdict[str, dict[str, None]] = defaultdict(dict)
    tainted = {taint.key for node in cache.nodes.values() for taint in node.taints}
    for entry in entries:
        for caveat in _caveats(entry, storage, cache.devices, tainted) if entry.obstacle is None else ():
            concerned[caveat][str(owner_of(entry.pod.metadata))] = None
    of_pods = [f"{some(owners)}: {caveat}" for caveat, owners in concerned.items()]
    return [*unused_levels(cache), *_unmatched_names(cache), *of_pods]


def _unmatched_names(cache: ClusterCache) -> Iterator[str]:
    if unmatched := sorted(cache.delays.unmatched_names()):
        yield f"the table of delays names {some(unmatched)}, which no node or domain is called"


def _caveats(entry: Entry, storage: Storage, devices: DeviceIndex, tainted: set[str]) -> Iterator[str]:
    spec, given = entry.pod.spec, entry.raw["spec"] if entry.raw else {}
    terms = (*spec.affinity.pod_affinity.required, *spec.affinity.pod_anti_affinity.required)
    unmodelled = {
        "namespaceSelector": any(term.reads_namespace_labels for term in terms),
        "preferred topology spread": len(spec.topology_spread_constraints) > len(spec.hard_spreads),
        "preferred affinity": any(
            isinstance(rules, dict) and rules.get("preferredDuringSchedulingIgnoredDuringExecution")
            for rules in given.get("affinity", {}).values()
        ),
        "volumes": storage.unjudged(entry.pod),
        "RuntimeClass": given.get("runtimeClassName"),
    }
    if used := [rule for rule, present in unmodelled.items() if present]:
        yield f"the plan leaves out its {' and '.join(used)}, so the real nodes may differ"
    causes = unmodelled_devices(devices, entry.pod)
    if absent := " and ".join(sorted(UNKNOWN.intersection(causes))):
        yield f"its devices are not counted, as it names {absent}: correct the name, or add the output of {_SAVE}"
    elif causes:
        yield f"the plan leaves its {' and '.join(causes)} to kube-scheduler, so it may fit fewer nodes"
    if spec.scheduler_name != keys.SCHEDULER and not given.get("nodeName"):
        yield from (f"the label {remark}" for remark in unread_edge_labels(entry.pod))
        yield f"it is placed by {spec.scheduler_name}, not by closeknit, so its nodes are a guess"
        if spec.scheduler_name != "default-scheduler":
            yield f"if {spec.scheduler_name} is one of closeknit's aliases, pass --scheduler-alias"
    if not spec.node_name:
        for resource in sorted(tainted.intersection(footprint(entry.pod).request)):
            if not any(toleration.key in ("", resource) for toleration in spec.tolerations):
                yield f"some clusters add a toleration for the taint {resource} by themselves, and the plan does not"
