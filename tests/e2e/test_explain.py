"""`closeknit explain` on pods that a real cluster has placed, or left waiting."""

import json

from sandbox.waiting import wait_for
from tests.builders import deployment, pod, racks, sites, stateful_set
from tests.e2e.tenant import condition
from tests.views_support import run


def explain(tenant, *args, kubeconfig=None, status=0):
    return run(
        "explain", *args, "--kubeconfig", kubeconfig or tenant.cluster.kubeconfig, "-n", tenant.namespace, status=status
    )


def explained(tenant, name):
    return json.loads(explain(tenant, name, "-o", "json").stdout)


def test_a_waiting_job_gets_figures_the_nearest_miss_and_a_change_that_works(tenant):
    tenant.cluster.add_nodes(racks(r1=3, r2=1))
    tenant.create(pod("squatter", gpus=1, spec={"nodeName": "r1-0"}))
    tenant.create(stateful_set("w", 3, job="w", gpus=1, within="rack"))
    tenant.event("NoDomain")
    wait_for(lambda: "NoDomain" in [e["reason"] for e in explained(tenant, "w-0")["events"]], "the pod's Event", 30)

    text = " ".join(explain(tenant, "pod/w-0").stdout.split())

    assert "State: Waiting (NoDomain) Why: The job needs 3 pods in one rack; the best, r1, holds 2." in text
    assert f"Node r1-0 has nvidia.com/gpu 0 free of the 1 needed; pod {tenant.namespace}/squatter takes 1." in text
    assert "- Set closeknit.io/within to block" in text
    assert explained(tenant, "job/w")["name"] == "w-0"
    assert f"{tenant.namespace}/w-0" in explain(tenant, "statefulset", "w", "-A").stdout
    tenant.delete("StatefulSet", "w")
    wait_for(lambda: not tenant.pods("w"), "the job to go")
    tenant.create(stateful_set("v", 3, job="v", gpus=1, within="block"))
    tenant.bound("v", 3)
    said = explained(tenant, "v-0")
    assert (said["state"], said["task"], said["spans"]) == ("Placed", "worker/0", {"block": 1, "rack": 2, "node": 3})


def test_bounds_and_backups(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 4, ("a", "c"): 18}))
    tenant.create(deployment("near", cpu=2, max_delay="node/a=3ms"))
    tenant.bound("near", 1)
    tenant.create(pod("late", cpu=2, max_delay="node/a=3ms", labels={"app": "late"}))
    tenant.waiting("late", "NoRoom")
    wait_for(lambda: condition(tenant.pods("near")[0], "BackedUp"), "word of its backup", 30)

    near, late = explained(tenant, "near"), explained(tenant, "late")

    assert near["name"] == tenant.pods("near")[0]["metadata"]["name"]
    assert explain(tenant, "nea", status=1).stderr.endswith("did you mean near?\n")
    assert near["delays"] == [{"anchor": "node/a", "limitMs": 3, "delayMs": 0, "source": "same node"}]
    assert "no backup room" in near["backup"]
    assert near["changes"] == ["For backup room, raise the bound on node/a to 4 ms: node b would do."]
    assert late["changes"][0] == (
        "Recreate the pod and raise closeknit.io/max-delay to node/a=4ms: the pod then fits on node b."
    )


def test_an_incomplete_job_a_wrong_name_and_a_reader_with_little_access(tenant):
    tenant.create(stateful_set("w", 1, job="w", roles="chief,worker"))
    wait_for(lambda: tenant.pods("w") and condition(tenant.pods("w")[0], "TFConfigCurrent"), "the notice", 30)
    kubectl, scope = tenant.cluster.kubectl, ("-n", tenant.namespace)
    limited = tenant.kubeconfig_of("default")

    wrong, forbidden = explain(tenant, "pod/w", status=1), explain(tenant, "w-0", kubeconfig=limited, status=2)

    assert explained(tenant, "w")["name"] == "w-0"
    assert wrong.stderr.endswith("did you mean w-0?\n")
    assert forbidden.stderr.count("\n") == 1
    assert "forbidden" in forbidden.stderr
    kubectl("create", "role", "pods", "--verb=get,list", "--resource=pods", *scope)
    kubectl("create", "rolebinding", "pods", "--role=pods", f"--serviceaccount={tenant.namespace}:default", *scope)
    result = wait_for(
        lambda: (made := explain(tenant, "w-0", kubeconfig=limited, status=None)).exit_code == 0 and made, "the role"
    )
    assert "Waiting (JobIncomplete)" in result.stdout
    assert "no workload provides the role chief" in result.stdout
    assert "you may not list Events" in result.stderr
