"""Situations that the scheduling tests of several files set up."""

from contextlib import contextmanager

import pytest

from sandbox.errors import ApiError
from sandbox.waiting import wait_for
from tests.builders import deployment, stateful_set
from tests.e2e.tenant import condition

NEAR = "node/a=5ms"
# Harmless, but a rule that only kube-scheduler can check.
SPREAD = {
    "topologySpreadConstraints": [
        {"maxSkew": 9, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    ]
}


def covered(tenant, app, size):
    """Waits until all of the app's pods run and are covered. Returns their nodes, each with its backup node."""

    def pairs():
        said = [(p["spec"].get("nodeName"), condition(p, "BackedUp")) for p in tenant.pods(app)]
        found = [(node, c["message"].split()[-1].rstrip(".")) for node, c in said if c and c["status"] == "True"]
        return sorted(found) if len(found) == len(said) == size else None

    return wait_for(pairs, f"{size} {app} pods to be covered", 30)


def crowd(tenant, size=12):
    """Fills every node with the default scheduler's pods, and leaves more queued."""
    tenant.create(deployment("crowd", size, cpu=1))
    tenant.event("FailedScheduling", "Insufficient cpu")
    wait_for(lambda: sum("conditions" in p["status"] for p in tenant.pods("crowd")) == size, "each pod to be tried")


def fail(tenant, node):
    """What the node lifecycle controller does. Kubernetes' own taint eviction does the rest."""
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    tenant.api.patch("Node", node, {"spec": {"taints": taints}})


def fill(tenant, size, **options):
    """Pods of the default scheduler, which their controller recreates at once."""
    tenant.create(deployment("filler", size, **({"gpus": 1} | options)))
    tenant.bound("filler", size)
    return {p["metadata"]["uid"]: p["spec"]["nodeName"] for p in tenant.pods("filler")}


def evicted(tenant, before):
    left = {p["metadata"]["uid"] for p in tenant.pods("filler")}
    return sorted(node for uid, node in before.items() if uid not in left)


def start_and_stall(tenant, size):
    """An OrderedReady set `w` that makes no second pod until `resume`. Returns the first one's node."""
    extra = {"podManagementPolicy": "OrderedReady", "minReadySeconds": 3600}
    tenant.create(stateful_set("w", size, job="w", gpus=1, extra=extra))
    return tenant.bound("w", 1)[0]


def resume(tenant):
    tenant.patch("StatefulSet", "w", {"spec": {"minReadySeconds": 0}})


@contextmanager
def denying(tenant, subresource, prefix):
    """Another tool's policy, which refuses a binding or an eviction of the pods whose names start that way."""
    group, name = "admissionregistration.k8s.io/v1", {"name": tenant.namespace}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [f"pods/{subresource}"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"namespaceSelector": here, "resourceRules": [rule]},
            "validations": [{"expression": f"!request.name.startsWith('{prefix}')", "message": "not allowed here"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": tenant.namespace, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        tenant.api.create({"apiVersion": group, "kind": kind, "metadata": name, "spec": spec})

    def is_enforced():
        path = f"{tenant.api.path('Pod', prefix + 'absent', tenant.namespace)}/{subresource}"
        target = {"target": {"name": "absent"}} if subresource == "binding" else {}
        with pytest.raises(ApiError) as refusal:
            tenant.api.request("POST", path, {"metadata": {"name": prefix + "absent"}, **target})
        return "not allowed here" in str(refusal.value)

    try:
        wait_for(is_enforced, "the policy to take effect")
        yield
    finally:
        for kind in specs:
            tenant.api.delete(kind, tenant.namespace)
