"""Nodes, delay-bound pods and closeknit's own pods, as the views find them at the edge."""

from sandbox.nodes import node
from tests.builders import pod, service, sites
from tests.views_support import ago, placed, said, snapshot, stored
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.objects import Service
from webhook.views.explain.explaining import explain

A, B, C = sites({("a", "b"): 4, ("a", "c"): 18, ("b", "c"): 18}, cpu="4")
UNLABELLED = [node(name, cpu="4") for name in "abc"]
UNREACHABLE = "node.kubernetes.io/unreachable"
USUAL = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
COVERED = said("BackedUp", True, "Covered", "Backup room is kept on node b.")
RESERVED = said("ReplacementRoom", True, "NodeLost", "Capacity for its replacement is reserved on node b.")


def down(made, seconds=10, taints=(UNREACHABLE,)):
    ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": ago(seconds)}
    spec = {"taints": [{"key": key, "effect": "NoExecute"} for key in taints]}
    return made | {"spec": spec, "status": made["status"] | {"conditions": [ready]}}


def member(app, on, *conditions, kind="Deployment", name=None, waiting=None, deleted=False, spec=None, **options):
    """A pod of the workload `app`. With a bound it is closeknit's."""
    scheduler = {"schedulerName": keys.SCHEDULER} if "max_delay" in options else {}
    labels = {"app": app, "pod-template-hash": "1"} | options.pop("labels", {})
    made = pod(name or f"{app}-0", labels=labels, spec=scheduler | {"tolerations": [USUAL]} | (spec or {}), **options)
    owner = {"kind": "ReplicaSet", "name": f"{app}-1"} if kind == "Deployment" else {"kind": kind, "name": app}
    owners = [owner | {"apiVersion": "apps/v1", "controller": True}] if kind else []
    made = stored(made, ownerReferences=owners, **({"deletionTimestamp": ago(1)} if deleted else {}))
    return placed(made, on, *conditions, waiting=waiting)


def own_pod(component, on, priority, **options):
    labels = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: component}
    made = stored(
        pod(f"{component}-{on}", labels=labels, spec={"priority": priority}, **options), namespace="closeknit"
    )
    if component == keys.GUARD:
        return made | {"status": {"phase": "Pending", "nominatedNodeName": on}}
    return placed(made, on)


def services(**selectors):
    return [typed(stored(service(name, selector=selector)), Service) for name, selector in selectors.items()]


def explained(*manifests, **fields):
    """The first pod among them."""
    state = snapshot(*manifests, **fields)
    return explain(state, state.pods[0], ())
