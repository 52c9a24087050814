"""Admission with no cluster: manifests go in through /validate, and their pods through /mutate and jsonpatch."""

import base64
import copy
import json
from functools import partial

import jsonpatch
import msgspec

from sandbox.environment import resolve_env
from tests.builders import template
from webhook.admission.inputs import AdmissionSettings
from webhook.admission.mutate import mutate
from webhook.admission.review import Review, respond
from webhook.admission.validate import validate
from webhook.model import keys
from webhook.model.manifests import workloads_in
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.training.assembly import assemble
from webhook.training.members import member_of
from webhook.training.runs import current_run
from webhook.training.tasks import Start, bare_workload, due, stranded, task_of

START = "2030-01-01T00:00:00Z"


class DeniedError(Exception):
    pass


class Namespace:
    """Stored workloads, as the webhook's source of jobs."""

    def __init__(self, *manifests, name="ml", neighbours=None, **settings):
        self.name, self.settings, self.neighbours = name, AdmissionSettings(**settings), neighbours
        self.stored, self.expected = {}, []
        for manifest in manifests:
            self.apply(manifest)

    def confirmed(self, job, first=()):
        return [workload for workload in self.stored.values() if workload.job == job]

    recent = confirmed

    def expect(self, job, ref):
        self.expected.append(ref)

    def review(self, handler, made, **request):
        request |= {"uid": "1", "kind": {"kind": made["kind"]}, "namespace": self.name, "object": made}
        sent = json.dumps({"apiVersion": "admission.k8s.io/v1", "request": request})
        received = msgspec.json.decode(sent, type=Review)
        handle = partial(handler, jobs=self, settings=self.settings, neighbours=self.neighbours)
        response = respond(received, handle, on_fault="deny")["response"]
        if not response["allowed"]:
            assert response["status"]["code"] == 400, "a fault of closeknit's, not a refusal"
            raise DeniedError(response["status"]["message"])
        return response

    def apply(self, manifest, old=None, **request):
        """Returns the warnings."""
        request |= {"operation": "UPDATE", "oldObject": old} if old else {}
        warnings = self.review(validate, manifest, **request).get("warnings", [])
        if manifest["kind"] != "Pod":  # which is stored when it is admitted
            self.store(manifest)
        return warnings

    def create(self, job):
        """Applies a Job that a CronJob or a JobSet has made, and returns it as /mutate left it."""
        admitted = self.admit(job)
        self.apply(admitted)
        return admitted

    def store(self, manifest):
        meta = {"namespace": self.name, "uid": manifest["metadata"]["name"], "creationTimestamp": START}
        stored = manifest | {"metadata": meta | manifest["metadata"]}
        if manifest["kind"] == "Pod":
            workloads = [bare_workload(typed(stored, Pod))]
        else:
            workloads = [applied.workload for applied in workloads_in(manifest["kind"], stored)]
        self.stored |= {workload.ref: workload for workload in workloads}

    def admit(self, pod, **request):
        response = self.review(mutate, pod, **request)
        assert ("patch" in response) == (response.get("patchType") == "JSONPatch")
        return jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response.get("patch", "W10="), validate=True)))

    def pods(self, manifest):
        """Admits the pods that the manifest's controller would make."""
        admitted = [self.admit(pod) for pod in pods_of(manifest)]
        if manifest["kind"] == "Pod":
            self.store(admitted[0])
        return admitted

    def due(self, pod):
        """What the controller would do for an admitted pod."""
        task = task_of(typed(pod | {"metadata": pod["metadata"] | {"namespace": self.name}}, Pod))
        run = current_run(self.confirmed(task.job))
        member = next((member_of(workload) for workload in run if workload.ref == task.owner), None)
        job = assemble(run, self.settings.cluster_domain)
        action = due(task, member, job) or stranded(task, member, job)
        return action.annotations(task) if isinstance(action, Start) else action

    def started(self, pod):
        """The pod once its gate, if any, is lifted."""
        if is_gated(pod):
            annotations = self.due(pod)
            pod = copy.deepcopy(pod)
            pod["metadata"]["annotations"] |= annotations
            pod["spec"]["schedulingGates"].remove({"name": keys.GATE})
        return pod


def pods_of(manifest):
    kind, name, spec = manifest["kind"], manifest["metadata"]["name"], manifest["spec"]
    if kind == "Pod":
        return [manifest]

    def made(meta, labels=None, annotations=None, owner=(kind, name), **fields):
        source = copy.deepcopy(spec["template"])
        reference = {"apiVersion": manifest["apiVersion"], "kind": owner[0], "name": owner[1], "uid": name}
        meta |= {
            "ownerReferences": [reference | {"controller": True}],
            "labels": source["metadata"]["labels"] | (labels or {}),
        }
        if merged := source["metadata"].get("annotations", {}) | (annotations or {}):
            meta["annotations"] = merged
        return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": source["spec"] | fields}

    if kind == "StatefulSet":
        start = spec.get("ordinals", {}).get("start", 0)
        names = [f"{name}-{start + number}" for number in range(spec["replicas"])]
        return [made({"name": pod}, hostname=pod, subdomain=spec.get("serviceName", "")) for pod in names]
    if kind == "Deployment":
        return [
            made({"generateName": f"{name}-5d8-"}, {"pod-template-hash": "5d8"}, owner=("ReplicaSet", f"{name}-5d8"))
        ]
    if spec.get("completionMode") != "Indexed":
        return [made({"generateName": f"{name}-"})]
    index = "batch.kubernetes.io/job-completion-index"
    return [
        made({"generateName": f"{name}-{number}-"}, annotations={index: str(number)}, hostname=f"{name}-{number}")
        for number in range(spec["completions"])
    ]


def job_set(name, entries, **spec):
    """`entries` maps a name to its replicas, the pods of each, and the template's options."""
    jobs = [
        {"name": entry, "replicas": replicas, "template": {"spec": _job_spec(size, options)}}
        for entry, (replicas, size, options) in entries.items()
    ]
    spec["replicatedJobs"] = jobs
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": name}, "spec": spec}


def cron_job(job, **spec):
    spec |= {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": job["metadata"]["name"]}, "spec": spec}


def tick(job, minute, zone="00:{:02}:00Z"):
    """The Job that a CronJob makes of this one."""
    scheduled = {"batch.kubernetes.io/cronjob-scheduled-timestamp": f"2030-01-01T{zone.format(minute)}"}
    return job | {
        "metadata": job["metadata"] | {"name": f"{job['metadata']['name']}-{minute}", "annotations": scheduled}
    }


def jobs_of(manifest, uid="0a1b2c3d-4e5f", attempt=0):
    """The Jobs that JobSet's controller makes."""
    name, jobs = manifest["metadata"]["name"], []
    for entry in manifest["spec"]["replicatedJobs"]:
        for number in range(entry["replicas"]):
            own = {"jobset-name": name, "replicatedjob-name": entry["name"], "job-index": number}
            own |= {"replicatedjob-replicas": entry["replicas"], "jobset-uid": uid, "restart-attempt": attempt}
            labels = {f"jobset.sigs.k8s.io/{key}": str(value) for key, value in own.items()}
            spec = copy.deepcopy(entry["template"]["spec"]) | {"completionMode": "Indexed"}
            spec["template"]["metadata"]["labels"] |= labels
            spec["template"]["spec"]["subdomain"] = name
            meta = {"name": f"{name}-{entry['name']}-{number}", "labels": labels}
            jobs.append({"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": spec})
    return jobs


def _job_spec(size, options):
    made = template(spec={"restartPolicy": "Never"}, **options)
    return {"completions": size, "parallelism": size, "template": made}


def is_gated(pod):
    return {"name": keys.GATE} in pod["spec"].get("schedulingGates", ())


def env(pod, container=0):
    return resolve_env(pod, pod["spec"]["containers"][container])


def tf_config(pod):
    return json.loads(env(pod)["TF_CONFIG"])
