"""Events: those of one object, and those that say why a pod was evicted or cannot be created."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from webhook.inspection.reader import Reader
from webhook.model.meta import Object, OwnerReference, Wire
from webhook.model.pods import Pod
from webhook.model.workloads import DEPLOYMENT, Ref, Workload, job_of, owner_of


class _Series(Wire, frozen=True):
    last_observed_time: datetime | None = None


class Event(Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    involved_object: OwnerReference = OwnerReference()
    last_timestamp: datetime | None = None
    series: _Series | None = None

    @property
    def at(self) -> datetime | None:
        """kube-scheduler writes the newer kind of Event, which has no lastTimestamp."""
        repeated = self.series.last_observed_time if self.series else None
        return repeated or self.last_timestamp or self.metadata.creation_timestamp

    @property
    def seconds(self) -> float:
        return self.at.timestamp() if self.at else 0.0


def read_events(reader: Reader, namespace: str, uid: str) -> list[Event]:
    query = {"fieldSelector": f"involvedObject.uid={uid}"}
    return reader.want("Event", Event, namespace, query=query, loss="they are left out")


def read_given_back(reader: Reader, pod: Pod, pods: Sequence[Pod]) -> list[Pod]:
    """The pods of this one's job that are still terminating, after they were evicted to release its nodes."""
    job = job_of(pod.metadata)
    leaving = [each for each in pods if each.metadata.deletion_timestamp and job and job_of(each.metadata) == job]
    if not leaving:
        return []
    events = reader.peek("Event", Event, pod.metadata.namespace, {"fieldSelector": "reason=GaveBackRoom"}) or ()
    evicted = {event.involved_object.uid for event in events}
    return [each for each in leaving if each.metadata.uid in evicted and not each.finished]


def read_refusals(reader: Reader, workloads: Sequence[Workload], pods: Sequence[Pod]) -> dict[Ref, str]:
    """Events have no index, so only the namespaces in which a workload lacks pods are read."""
    live = Counter(owner_of(pod.metadata) for pod in pods if pod.is_live)
    short = [workload for workload in workloads if live[workload.ref] < workload.wanted and not workload.suspended]
    events = [
        event
        for namespace in sorted({workload.ref.namespace for workload in short})
        for event in reader.peek("Event", Event, namespace, {"fieldSelector": "reason=FailedCreate"}) or ()
    ]
    return refusals_of(short, pods, events)


def refusals_of(workloads: Sequence[Workload], pods: Sequence[Pod], events: Sequence[Event]) -> dict[Ref, str]:
    """Each workload's last FailedCreate, unless it has made a pod since."""
    since = {workload.ref: workload.created for workload in workloads}
    for pod in pods:
        if (owner := owner_of(pod.metadata)) in since:
            since[owner] = max(since[owner], pod.metadata.created)
    uids = {workload.ref: workload.uid for workload in workloads}
    sharing: defaultdict[Ref, list[Ref]] = defaultdict(list)  # one StatefulSet makes the leaders of many jobs
    for ref in since:
        sharing[ref.stored].append(ref)
    found = {}
    for event in sorted(events, key=lambda event: event.seconds):
        about, namespace = event.involved_object, event.metadata.namespace
        if about.kind == "ReplicaSet":
            stored = Ref(DEPLOYMENT, namespace, about.name.rpartition("-")[0])
        else:
            stored = Ref(about.kind, namespace, about.name)
        message = event.message.removeprefix("(combined from similar events): ").removeprefix("Error creating: ")
        for ref in sharing[stored]:
            if event.seconds >= since[ref] // 1 and (ref.kind == DEPLOYMENT or about.uid == uids[ref]):
                found[ref] = message
    return found
