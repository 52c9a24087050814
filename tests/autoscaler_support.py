"""What Cluster Autoscaler 1.36 and Karpenter would do with a cluster, by the rules in their source. Neither is run.

Both look at pods and nodes alone, and call no extender. Of kube-scheduler's rules, this has those that the tests use.
"""

from collections import Counter

from kubernetes.utils import parse_quantity

from sandbox.waiting import wait_for

CLUSTER_AUTOSCALER, KARPENTER = "Cluster Autoscaler", "Karpenter"


def nodes_wanted(autoscaler, pods, nodes, template):
    """How many nodes like the template it would add."""
    pods = [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
    hosts = [(node, [pod for pod in pods if _node_of(autoscaler, pod) == node["metadata"]["name"]]) for node in nodes]
    for pod in (pod for pod in pods if _asks_for_a_node(autoscaler, pod)):
        host = next((host for host in hosts if _fits(pod, *host)), None)
        if host:
            host[1].append(pod)
        elif _fits(pod, template, []):
            hosts.append((template, [pod]))
    return len(hosts) - len(nodes)


def is_spared(pod):
    """Whether the pod keeps both from removing its node."""
    said = pod["metadata"].get("annotations", {})
    wanted = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
    return wanted.items() <= said.items()


def wait_for_demand(tenant, template, count):
    """Until both would add exactly that many nodes."""

    def is_wanted():
        pods, nodes = tenant.api.list("Pod"), tenant.api.list("Node")
        return all(nodes_wanted(each, pods, nodes, template) == count for each in (CLUSTER_AUTOSCALER, KARPENTER))

    wait_for(is_wanted, f"both autoscalers to want {count} nodes", 45)


def scale_up(tenant, template, count):
    """Adds the nodes that both want. Each registers before it is ready, and gets its devices last."""
    wait_for_demand(tenant, template, count)
    for number in range(count):
        name, status = f"new-{number}", template["status"]
        labels = template["metadata"]["labels"] | {"kubernetes.io/hostname": name}
        basic = {resource: amount for resource, amount in status["allocatable"].items() if "/" not in resource}
        tenant.api.create(
            template
            | {
                "metadata": {"name": name, "labels": labels},
                "spec": {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]},
                "status": {
                    "capacity": basic,
                    "allocatable": basic,
                    "conditions": [{"type": "Ready", "status": "False"}],
                },
            }
        )
        tenant.api.patch("Node", name, {"status": {"conditions": status["conditions"]}}, subresource="status")
        tenant.api.patch("Node", name, {"spec": template["spec"]})
        tenant.api.patch("Node", name, {"status": status}, subresource="status")


def _node_of(autoscaler, pod):
    nominated = pod["status"].get("nominatedNodeName") if autoscaler == CLUSTER_AUTOSCALER else None
    return pod["spec"].get("nodeName") or nominated


def _asks_for_a_node(autoscaler, pod):
    """A gated pod has the reason SchedulingGated, and one that met an extender's error has SchedulerError."""
    reasons = [each.get("reason") for each in pod["status"].get("conditions", []) if each["type"] == "PodScheduled"]
    if reasons != ["Unschedulable"] or pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName"):
        return False
    if autoscaler == KARPENTER:
        return not _pinned_to(pod)
    return pod["spec"].get("priority", 0) >= -10 and "deletionTimestamp" not in pod["metadata"]


def _pinned_to(pod):
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = required.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    return [name for term in terms for rule in term.get("matchFields", []) for name in rule["values"]]


def _fits(pod, node, others):
    spec, name = pod["spec"], node["metadata"]["name"]
    if name not in (_pinned_to(pod) or [name]):
        return False
    if not spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items():
        return False
    if not all(_tolerates(spec, taint) for taint in node["spec"].get("taints", [])):
        return False
    if any(_ports(pod) & _ports(other) or _avoids(pod, other) or _avoids(other, pod) for other in others):
        return False
    used, allocatable = sum(map(_requests, others), _requests(pod)), node["status"]["allocatable"]
    return all(amount <= parse_quantity(allocatable.get(resource, 0)) for resource, amount in used.items())


def _tolerates(spec, taint):
    suiting = (each for each in spec.get("tolerations", []) if each.get("effect", taint["effect"]) == taint["effect"])
    return any(each.get("key", taint["key"]) == taint["key"] for each in suiting)


def _ports(pod):
    return {port.get("hostPort") for each in pod["spec"]["containers"] for port in each.get("ports", [])} - {None}


def _avoids(pod, other):
    apart = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
    return any(
        other["metadata"]["namespace"] in term.get("namespaces", [pod["metadata"]["namespace"]])
        and term["labelSelector"]["matchLabels"].items() <= other["metadata"]["labels"].items()
        for term in apart.get("requiredDuringSchedulingIgnoredDuringExecution", [])
    )


def _requests(pod):
    amounts = Counter()
    for container in pod["spec"]["containers"]:
        amounts.update(
            {name: parse_quantity(each) for name, each in container["resources"].get("requests", {}).items()}
        )
    return amounts
