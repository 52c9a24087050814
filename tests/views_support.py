"""Snapshots made from manifests, and the command line run in this process."""

import copy
import json
import re
from datetime import UTC, datetime

from click.testing import CliRunner

from webhook.cli.main import main
from webhook.inspection.state import ClusterState, failures_of
from webhook.model import keys
from webhook.model.frameworks.tensorflow import tf_config
from webhook.model.listed_pods import ListedPod
from webhook.model.measurements import Reading, Report
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.workloads import CONTROLLERS, Controller
from webhook.scheduling.settings import Settings
from webhook.training.assembly import assemble
from webhook.training.members import member_of

NOW = 1_800_000_000.0


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def stored(manifest, **metadata):
    defaults = {"creationTimestamp": ago(600)} | ({} if manifest.get("kind") == "Node" else {"namespace": "ml"})
    return manifest | {"metadata": defaults | manifest.get("metadata", {}) | metadata}


def snapshot(*manifests, levels=(), delays=None, **fields):
    def of(kind, source):
        return [typed(stored(manifest), source) for manifest in manifests if manifest["kind"] == kind]

    controllers = [(make(source), source) for kind, make in CONTROLLERS.items() for source in of(kind, Controller)]
    pods = of("Pod", ListedPod)
    return ClusterState(
        now=NOW,
        nodes=of("Node", Node),
        pods=pods,
        workloads=[workload for workload, _ in controllers if workload.job],
        settings=Settings(namespace="closeknit", levels=levels, delays=delays or {}),
        failures=failures_of(controllers, pods),
        **fields,
    )


def placed(pod, node, *conditions, waiting=None, phase="Running"):
    """With a status: ready, unless its container is `waiting` or it has no node."""
    ready = bool(node) and not waiting and phase == "Running"
    ended = {"Succeeded": {"reason": "Completed"}, "Failed": {"reason": "Error", "exitCode": 1}}.get(phase)
    state = {"terminated": ended} if ended else {"waiting": {"reason": waiting}} if waiting else {"running": {}}
    status = {
        "phase": phase if node else "Pending",
        "conditions": [{"type": "Ready", "status": str(ready)}, *conditions],
        "containerStatuses": [{"name": "main", "ready": ready, "state": state}] if node else [],
    }
    return pod | {"spec": pod["spec"] | {"nodeName": node}, "status": status}


def ended(job, how, message=""):
    condition = {"type": how, "status": "True", "message": message, "lastTransitionTime": ago(5)}
    return job | {"status": {"conditions": [condition]}}


def said(kind, status, reason, message=""):
    return {"type": keys.PREFIX + kind, "status": str(status), "reason": reason, "message": message}


def pods_of(*manifests, domain=""):
    """The pods of a complete job's StatefulSets and Indexed Jobs, as the webhook leaves them."""
    workloads = [CONTROLLERS[made["kind"]](typed(stored(made), Controller)) for made in manifests]
    job, pods = assemble(workloads, domain), []
    for made, member in zip(manifests, map(member_of, workloads), strict=True):
        for ordinal, index in enumerate(member.indexes):
            pod = copy.deepcopy(made["spec"]["template"]) | {"kind": "Pod"}
            owner = {
                "apiVersion": made["apiVersion"],
                "kind": made["kind"],
                "name": member.ref.name,
                "controller": True,
            }
            pod["metadata"] |= {"name": f"{member.ref.name}-{ordinal}", "ownerReferences": [owner]}
            pod["metadata"]["annotations"] |= {
                "batch.kubernetes.io/job-completion-index": str(ordinal),
                keys.OWN_CONTAINERS: "main",
                keys.TASK: f"{member.role}/{index}",
                keys.CLUSTER_DIGEST: job.digest(member.role),
            }
            pod["spec"] |= {"hostname": member.hostname(index), "subdomain": member.subdomain}
            pod["spec"]["containers"][0]["env"] = [{"name": "TF_CONFIG", "value": tf_config(job, member.role, index)}]
            pods.append(pod)
    return pods


def report(node, age, **peers):
    """A peer's value is its round trip in ms, or None if it is silent."""
    readings = {
        peer: Reading(peer, "silent") if ms is None else Reading(peer, "live", round(ms * 1000))
        for peer, ms in peers.items()
    }
    return Report(node, "", NOW - age, readings)


def run(*args, status=0, stdin=None):
    """With `status` None, any exit status will do."""
    result = CliRunner().invoke(main, list(map(str, args)), input=stdin, catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def shown(*args, status=0):
    return json.loads(run(*args, "-o", "json", status=status).stdout)


def rows(text):
    """The last table in a command's output."""
    header, *body = (re.split(" {3,}", line.strip()) for line in text.split("\n\n")[-1].splitlines())
    return [dict(zip(header, row, strict=True)) for row in body]
