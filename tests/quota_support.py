"""ResourceQuotas for tests, and a namespace in memory in which jobs wait in line at them."""

from datetime import UTC, datetime
from itertools import count

from tests.builders import GPU
from tests.training_support import pods_of
from webhook.model import keys
from webhook.model.defaults import LimitRange, PriorityClass, with_defaults
from webhook.model.meta import Meta, typed
from webhook.model.pods import Pod
from webhook.model.quotas import Limits, ResourceQuota, charged_pod
from webhook.model.workloads import CONTROLLERS, Controller
from webhook.training.quota.demands import demands_of
from webhook.training.quota.ledger import Ledger
from webhook.training.quota.turns import take_turns

GPUS = f"requests.{GPU}"
NOW = 10_000.0
CLASSES = {"urgent": PriorityClass(Meta(name="urgent"), value=100)}


def quota(hard, name="q", **spec):
    """`hard` is a number of GPUs, or the whole mapping."""
    amounts = {key: str(amount) for key, amount in (hard if isinstance(hard, dict) else {GPUS: hard}).items()}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": {"hard": amounts} | spec}


def limit_range(**item):
    spec = {"limits": [{"type": "Container"} | item]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": spec}


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Team:
    """Workloads are as old as the order in which they are added, and pods exist only once a test makes them."""

    def __init__(self, *quotas, ranges=()):
        self.quotas, self.ranges = list(quotas), [typed(found, LimitRange) for found in ranges]
        self.manifests, self.workloads, self.pods, self.departed = {}, {}, {}, []
        self._serials = count()

    def add(self, manifest, pods=0, *, bound=False, created=None, status=None, annotations=None):
        name, at = manifest["metadata"]["name"], next(self._serials) if created is None else created
        meta = {"name": name, "namespace": "ml", "uid": name, "creationTimestamp": stamp(at)}
        self.manifests[name] = manifest
        source = manifest | {"metadata": meta | {"annotations": annotations or {}}, "status": status or {}}
        self.workloads[name] = CONTROLLERS[manifest["kind"]](typed(source, Controller))
        for raw in pods_of(manifest)[:pods]:
            self.make(raw, bound=bound)
        return self

    def make(self, raw, *, bound=False, phase="Pending", **meta):
        uid = f"pod-{next(self._serials)}"
        meta = {"name": uid, "namespace": "ml", "uid": uid, "finalizers": [keys.JOB_TRACKING]} | raw["metadata"] | meta
        spec = raw["spec"] | {"nodeName": "n" if bound else ""}
        made = typed({"metadata": meta, "spec": spec, "status": {"phase": phase}}, Pod)
        self.pods[uid] = charged_pod(with_defaults(made, self.ranges, CLASSES))
        return self

    def limits(self):
        return Limits(typed(each, ResourceQuota) for each in self.quotas)

    def turns(self, stalled=()):
        jobs = {}
        for workload in self.workloads.values():
            jobs.setdefault(workload.job, []).append(workload)
        demands = [demand for job, run in jobs.items() for demand in demands_of(job, run, self.ranges, CLASSES)]
        ledger = Ledger(self.limits(), demands, self.pods.values(), NOW, self.departed)
        return take_turns(ledger, {self.workloads[name].job for name in stalled})

    def allowed(self, stalled=()):
        return {ref.name: pods for ref, pods in self.turns(stalled).allowed.items()}

    def reason(self, name, stalled=()):
        return self.turns(stalled).refused[self.workloads[name].ref]

    def released(self):
        return {release.job.name: len(release.pods) for release in self.turns().releases}
