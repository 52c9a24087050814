"""What may be so for a moment, but must not last once the churn has stopped."""

import re
from collections import Counter, defaultdict

from tests.builders import GPU
from tests.soak.pods import TASKS
from tests.soak.topology import CLOUD, NODES, delay, domain


def unsettled(state):
    """A text for each (rule, subject)."""
    findings = [*_jobs(state), *_reservations(state), *_backups(state)]
    return {(rule, subject): text for rule, subject, text in findings}


def _jobs(state):
    for job, pods in state.jobs().items():
        if any(pod.gated for pod in pods):
            yield "gate", job, f"{job} is complete, and still gated"
        elif _waits_whole(pods) and _fits(pods, state):
            yield "fits-but-waits", job, f"{job} fits, and says {pods[0].says('Planned')}"
        for pod in pods:
            if pod.condition("TFConfigCurrent", "status") == "False":
                yield "tf-config-current", job, f"{pod} says {pod.says('TFConfigCurrent')}"


def _waits_whole(pods):
    """All of the job's pods exist, none has a node, and it is not leaving room to an earlier job."""
    if len(pods) != int(pods[0].labels[TASKS]):
        return False
    return not any(pod.node or pod.condition("Planned", "reason") == "RoomKept" for pod in pods)


def _fits(pods, state):
    level = pods[0].within
    if pods[0].anchor == "peers":
        level = "block"  # the soak's bound between peers is a block's delay
    domains = defaultdict(list)
    for name in CLOUD:
        if name not in state.closed_at:
            domains[domain(name, level) if level else None].append(name)
    return any(_first_fit(pods, [state.free(name) for name in names]) for names in domains.values())


def _first_fit(pods, rooms):
    """Largest first. It can miss a fit, but a yes is certain."""
    for pod in sorted(pods, key=lambda pod: (-pod.requests[GPU], -pod.requests["cpu"])):
        fitting = [room for room in rooms if all(room[name] >= amount for name, amount in pod.requests.items())]
        if not fitting:
            return False
        fitting[0].subtract(pod.requests)
    return True


def _reservations(state):
    for pod in state.pods.values():
        if pod.component == "guard" and not (pod.name.startswith("stand-in-") and any(state.pending())):
            yield "guard", pod.uid, f"the guard {pod} stays"
    for pod in state.pending():
        if pod.job and pod.status.get("nominatedNodeName"):
            yield "nomination", pod.uid, f"{pod} stays nominated, and says {pod.says('Planned')}"


def _backups(state):
    needed = defaultdict(Counter)  # on a backup node, if one other node fails
    for pod in state.running():
        if not pod.is_delay_bound or pod.condition("BackedUp", "reason") in ("NoBackup", "BackupUnavailable"):
            continue
        named = [word for word in re.findall(r"[\w-]+", pod.condition("BackedUp", "message")) if word in NODES]
        if pod.condition("BackedUp", "status") != "True" or not named:
            yield "backup-unsettled", pod.uid, f"{pod} has neither backup room nor a reason: {pod.says('BackedUp')}"
            continue
        backup = named[-1]
        needed[backup, pod.node] += pod.requests
        kind, _, anchor = pod.anchor.partition("/")
        if backup == pod.node or (kind == "node" and delay(backup, anchor) > pod.max_delay):
            yield "backup-bound", pod.uid, f"{pod} on {pod.node} is backed up on {backup}"
    for (backup, home), requests in needed.items():
        held = sum((pod.requests for pod in state.on_node(backup) if pod.component == "placeholder"), Counter())
        if requests - held:
            yield "backup-room", (backup, home), f"{backup} holds {dict(held)} for {dict(requests)} of {home}"
