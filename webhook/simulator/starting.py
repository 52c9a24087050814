"""Stands in for the webhook's controller: lifts the gates of complete jobs, and finds what would be reported."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.workloads import POD, JobKey, job_of, owner_of
from webhook.simulator.applying import Entry, Jobs
from webhook.simulator.world import World
from webhook.training.assembly import assemble
from webhook.training.members import valid_members
from webhook.training.reachability import service_faults
from webhook.training.runs import current_run
from webhook.training.tasks import Start, due, task_of


def start_jobs(world: World, jobs: Jobs, entries: Sequence[Entry], cluster_domain: str) -> dict[str, str]:
    """Returns, by UID, why a pod stays gated."""
    by_job: defaultdict[JobKey, list[Entry]] = defaultdict(list)
    for entry in entries:
        if (key := job_of(entry.pod.metadata)) and entry.obstacle is None:
            by_job[key].append(entry)
    waits = {}
    for key, tasks in by_job.items():
        run = current_run(jobs.confirmed(key))
        job, members = assemble(run, cluster_domain), {member.ref: member for _, member in valid_members(run)}
        unseen = {owner_of(entry.pod.metadata) for entry in tasks if not entry.pod.spec.node_name}
        if not world.is_live and any(ref.kind != POD and ref not in world.workloads for ref in unseen - members.keys()):
            world.notes.append(
                "some waiting pods belong to workloads that are not in the files: "
                "add the output of kubectl get statefulsets,deployments,jobs -A -o yaml"
            )
        outdated = 0
        for entry in tasks:
            task = task_of(entry.pod)
            action = due(task, members.get(task.owner), job)
            if isinstance(action, Start):
                entry.pod = _started(entry.pod, action.annotations(task))
            elif action and task.gated:
                waits[task.uid] = action.message
            elif action and action.reason == "OutOfDate":
                outdated += 1
        if any(entry.raw for entry in tasks):
            world.warnings += service_faults(run, world.services, has_all=world.is_live)
        if outdated and any(entry.is_listed for entry in tasks):
            world.warnings.append(
                f"job {key.name}: the variables of {outdated} of its running pods would be out of date "
                "until they are restarted"
            )
    return waits


def _started(pod: Pod, values: dict[str, str]) -> Pod:
    gates = tuple(gate for gate in pod.spec.scheduling_gates if gate.name != keys.GATE)
    meta = replace(pod.metadata, annotations=pod.metadata.annotations | values)
    return replace(pod, metadata=meta, spec=replace(pod.spec, scheduling_gates=gates))
