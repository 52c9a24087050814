"""A stand-in for Kueue with its default features, in one namespace: its webhooks, and admission by GPUs and priority.

It makes the writes that Kueue makes to Jobs and to StatefulSets' pods, in the same order. It assigns no topology.
"""

import threading
from contextlib import contextmanager

from sandbox.errors import ApiError
from tests.builders import GPU
from tests.e2e.other_webhook import other_webhook

PREFIX = "kueue.x-k8s.io/"
QUEUE, STOPPING, BY_PARENT = PREFIX + "queue-name", PREFIX + "stopping", PREFIX + "pod-suspending-parent"
ADMISSION, TOPOLOGY = {"name": PREFIX + "admission"}, {"name": PREFIX + "topology"}
KINDS = {"LocalQueue": "Namespaced", "ClusterQueue": "Cluster", "ResourceFlavor": "Cluster"}


def _defaults(made):
    meta = made["metadata"]
    is_queued = QUEUE in meta.get("labels", {})
    if made["kind"] == "Job" and is_queued:
        return "/spec/suspend", True
    if made["kind"] == "StatefulSet" and is_queued:
        annotations = made["spec"]["template"]["metadata"].get("annotations", {})
        return "/spec/template/metadata/annotations", annotations | {BY_PARENT: "statefulset"}
    if made["kind"] == "Pod" and BY_PARENT in meta.get("annotations", {}):
        return "/spec/schedulingGates", [*made["spec"].get("schedulingGates", ()), ADMISSION, TOPOLOGY]
    return ()


def _gpus(workload):
    spec = workload["spec"]
    each = sum(int(c["resources"].get("limits", {}).get(GPU, 0)) for c in spec["template"]["spec"]["containers"])
    return each * spec.get("parallelism", spec.get("replicas"))


class _Controller:
    def __init__(self, tenant):
        self.tenant, self.api = tenant, tenant.api
        self.admitted = set()
        self.refusals = []

    def run(self, stopped):
        while not stopped.wait(0.1):
            try:
                self._reconcile()
            except ApiError as error:
                if error.status not in (404, 409):
                    self.refusals.append(error)

    def _reconcile(self):
        listed = (self.api.list(kind, self.tenant.namespace, QUEUE) for kind in ("Job", "StatefulSet"))
        workloads = [each for of_kind in listed for each in of_kind if "completionTime" not in each["status"]]
        # An admitted workload gives way only to one of higher priority.
        workloads.sort(key=lambda each: (-self._priority(each), each["metadata"]["uid"] not in self.admitted))
        left, self.admitted = self._quota(workloads[0]) if workloads else 0, set()
        for workload in workloads:
            if _gpus(workload) <= left:
                left -= _gpus(workload)
                self.admitted.add(workload["metadata"]["uid"])
        for workload in workloads:
            update = self._update_job if workload["kind"] == "Job" else self._update_pods
            update(workload, workload["metadata"]["uid"] in self.admitted)

    def _quota(self, workload):
        local = self.api.get("LocalQueue", workload["metadata"]["labels"][QUEUE], self.tenant.namespace)
        [group] = self.api.get("ClusterQueue", local["spec"]["clusterQueue"])["spec"]["resourceGroups"]
        [flavor] = group["flavors"]
        return next(each["nominalQuota"] for each in flavor["resources"] if each["name"] == GPU)

    def _priority(self, workload):
        name = workload["spec"]["template"]["spec"].get("priorityClassName")
        return self.api.get("PriorityClass", name)["value"] if name else 0

    def _update_job(self, job, is_admitted):
        def marks(value):
            labels = dict.fromkeys((PREFIX + "podset", PREFIX + "local-queue-name"), value)
            return {"metadata": {"labels": labels, "annotations": {PREFIX + "workload": value}}}

        name, meta = job["metadata"]["name"], job["metadata"]
        if STOPPING in meta.get("annotations", {}):
            self.tenant.patch("Job", name, {"status": {"startTime": None}}, "status")
            restored = {"metadata": {"annotations": {STOPPING: None}}, "spec": {"template": marks(None)}}
            self.tenant.patch("Job", name, restored)
        elif is_admitted and job["spec"]["suspend"]:
            self.tenant.patch("Job", name, {"spec": {"suspend": False, "template": marks("main")}})
        elif not is_admitted and not job["spec"]["suspend"]:
            self.tenant.patch("Job", name, {"metadata": {"annotations": {STOPPING: "true"}}, "spec": {"suspend": True}})

    def _update_pods(self, stateful_set, is_admitted):
        for made in self.tenant.pods():
            meta, gates = made["metadata"], made["spec"].get("schedulingGates", [])
            if meta["ownerReferences"][0]["uid"] != stateful_set["metadata"]["uid"]:
                continue
            if is_admitted and ADMISSION in gates:
                others = [gate for gate in gates if gate not in (ADMISSION, TOPOLOGY)]
                patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "spec": {"schedulingGates": others}}
                self.tenant.patch("Pod", meta["name"], patch)
            elif not is_admitted and ADMISSION not in gates:
                self.tenant.delete("Pod", meta["name"])


@contextmanager
def kueue_controller(tenant, directory):
    controller, stopped = _Controller(tenant), threading.Event()
    thread = threading.Thread(target=controller.run, args=(stopped,), daemon=True)
    with other_webhook(tenant, "kueue", directory, _defaults, ("pods", "jobs", "statefulsets")):
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
    assert not controller.refusals
