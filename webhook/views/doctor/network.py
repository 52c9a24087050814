"""Checks of what placement knows about the network: level labels, delays and the agents."""

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.measurements import STALE_SECONDS
from webhook.views.doctor.findings import FAULT, OK, SKIPPED, WARNING, Verdict, look_at
from webhook.views.topology import absent_levels
from webhook.views.words import age, natural, some

_NO_NODES = Verdict(SKIPPED, "You may not list nodes.")


def levels(snapshot: ClusterState) -> list[Verdict]:
    if "Node" in snapshot.unread:
        return [_NO_NODES]
    if not snapshot.has_settings and not snapshot.settings.levels:
        return [Verdict(SKIPPED, "You may not read closeknit's settings.")]
    cache, verdicts = snapshot.cache, []
    topology = cache.topology
    for key in absent_levels(cache):
        fix = f"Correct the chart's value levels, or label the nodes: kubectl label node NAME {key}=VALUE"
        verdicts.append(Verdict(FAULT, f"No node has the level label {key}.", fix))
    asked = {
        (level, key)
        for pod in snapshot.pod_infos
        if pod.scheduling and not pod.node and not pod.finished
        for level, key in ((pod.spec.intent.within, keys.WITHIN), (pod.spec.intent.group_within, keys.GROUP_WITHIN))
        if level and not topology.domains(level)
    }
    for level, key in sorted(asked):
        fix = f"Label the nodes, or name another level in {key}. `closeknit topology` shows the levels."
        verdicts.append(Verdict(FAULT, f"A job waits to be within one {level}, but no node has that level.", fix))
    verdicts += _gaps(snapshot)
    if verdicts:
        return verdicts
    if len(topology.levels) == 1:
        fix = "Label the nodes, as with topology.gke.io/rack=NAME, or name your own keys in the chart's value levels."
        return [Verdict(WARNING, "No node has a topology label, so jobs are packed by node only.", fix)]
    labelled = sum(bool(topology.place(node)) for node in cache.nodes)
    return [Verdict(OK, f"{', '.join(topology.levels[:-1])}, on {labelled} of {len(cache.nodes)} nodes.")]


def delays(snapshot: ClusterState) -> list[Verdict]:
    if "Node" in snapshot.unread:
        return [_NO_NODES]
    cache, verdicts = snapshot.cache, []
    if strangers := sorted(cache.delays.unmatched_names(), key=natural):
        text = f"The table of delays names what is no node and no domain: {some(strangers)}."
        verdicts.append(
            Verdict(WARNING, text, "Correct the chart's value delays. `closeknit topology` shows the names.")
        )
    if cache.delays.any_known:
        return verdicts or [Verdict(OK, "Some are known: `closeknit delays` shows them.")]
    if "NodeDelay" in snapshot.unread or not snapshot.has_settings:
        return [Verdict(SKIPPED, "You may not read all of their sources.")]
    if bound := [
        f"{pod.namespace}/{pod.name}" for pod in snapshot.pod_infos if pod.scheduling and pod.scheduling.intent.bounds
    ]:
        text = f"None is known, so a bound holds only on its anchor's own node. These have one: {some(bound)}."
        return [Verdict(WARNING, text, "Set the chart's agent.enabled=true, or give it a table in its value delays.")]
    return [Verdict(OK, "None is known, and no pod has a bound.")]


def agents(snapshot: ClusterState) -> list[Verdict]:
    if hidden := sorted(snapshot.unread & {"Node", "NodeDelay"}):
        return [Verdict(SKIPPED, f"You may not list {hidden[0]}s.")]
    cache, installed, now = snapshot.cache, snapshot.installation, snapshot.now
    look = look_at(installed, "agent")
    reports = {report.node: report for report in snapshot.reports if cache.is_up(report.node)}
    running = {pod.spec.node_name: pod for pod in installed.running("agent") if cache.is_up(pod.spec.node_name)}
    if not reports and not running:
        return [Verdict(OK, "None runs. Only measured delays need them.")]
    fresh = {node for node, report in reports.items() if not report.is_stale(now)}
    verdicts = []
    if stale := [report for report in reports.values() if report.measured_at and report.node not in fresh]:
        times = (
            f"{r.node} ({age(abs(now - r.measured_at))} {'ago' if r.measured_at < now else 'in the future'})"
            for r in stale
        )
        text = f"Reports are stale, and count for nothing: {some(times)}."
        if running or installed.pods is None:
            verdicts.append(Verdict(FAULT, text, f"Check those nodes' clocks and agents. {look}"))
        else:
            verdicts.append(Verdict(WARNING, text, "No agent runs: enable it, or kubectl delete nodedelays --all"))
    reported = {node for node, report in reports.items() if report.measured_at}
    if mute := [n for n, pod in running.items() if n not in reported and now - pod.metadata.created > STALE_SECONDS]:
        verdicts.append(Verdict(FAULT, f"These nodes' agents have never reported: {some(mute)}.", look))
    if unready := [node for node, pod in running.items() if not pod.ready]:
        verdicts.append(Verdict(WARNING, f"The agent is not ready on {some(unready)}.", look))
    silent = [
        f"{node} to {peer}"
        for node in sorted(fresh)
        for peer, reading in reports[node].peers.items()
        if reading.state == "silent" and cache.is_up(peer)
    ]
    if silent:
        fix = "Let the agents reach each other's UDP port 9723 through firewalls and NetworkPolicies."
        verdicts.append(Verdict(WARNING, f"Probes get no answer, so these delays are unknown: {some(silent)}.", fix))
    return verdicts or [Verdict(OK, f"{len(fresh)} of {len(reports.keys() | running.keys())} have a fresh report.")]


def _gaps(snapshot: ClusterState) -> list[Verdict]:
    """A node with no level, or only a cloud's region and zone, is usual: an edge node, or a pool with no fabric."""
    cache = snapshot.cache
    places = {node: cache.topology.place(node) for node in sorted(cache.nodes, key=natural)}
    above: dict[str, dict[str, str]] = {}  # by label key: the coarser levels that come with it, and their keys
    lacking: dict[str, list[str]] = {}
    for place in places.values():
        for depth, step in enumerate(place):
            above.setdefault(step.key, {}).update((coarser.level, coarser.key) for coarser in place[:depth])
    for node, place in places.items():
        own = {step.level for step in place}
        for key in {key for step in place for level, key in above[step.key].items() if level not in own}:
            lacking.setdefault(key, []).append(node)
    return [
        Verdict(
            WARNING,
            f"{key} is missing on {some(nodes)}, though a finer level is there: that splits its domain.",
            f"kubectl label node {nodes[0]} {key}=VALUE",
        )
        for key, nodes in sorted(lacking.items())
    ]
