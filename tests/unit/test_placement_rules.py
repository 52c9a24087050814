import pytest

from sandbox.nodes import node
from tests.builders import pod
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.placement.nodes import node_info
from webhook.placement.pods import pod_info
from webhook.placement.rules.clashes import clash
from webhook.placement.rules.selection import NOT_SELECTED
from webhook.placement.rules.taints import NOT_TOLERATED
from webhook.scheduling.cache.cache import why_not_admitted

GPU_ONLY = {"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}


def info(namespace="ns", spec=None, **options):
    made = pod("p", spec={"schedulerName": "closeknit"} | (spec or {}), **options)
    return pod_info(typed(made | {"metadata": made["metadata"] | {"namespace": namespace}}, Pod))


def requiring(*terms):
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def disk(operator, *values):
    return {"matchExpressions": [{"key": "disk", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("pod_spec", "node_spec", "why_not"),
    [
        ({}, {}, None),
        ({"nodeSelector": {"disk": "ssd"}}, {}, None),
        ({"nodeSelector": {"disk": "hdd"}}, {}, NOT_SELECTED),
        (requiring(disk("In", "hdd"), disk("Exists")), {}, None),
        (requiring(disk("NotIn", "ssd")), {}, NOT_SELECTED),
        ({}, GPU_ONLY, NOT_TOLERATED),
        ({"tolerations": [{"key": "gpu", "value": "yes"}]}, GPU_ONLY, None),
        ({"tolerations": [{"key": "gpu", "value": "no"}]}, GPU_ONLY, NOT_TOLERATED),
        ({"tolerations": [{"operator": "Exists"}]}, GPU_ONLY, None),
        ({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, GPU_ONLY, NOT_TOLERATED),
        ({}, {"taints": [{"key": "gpu", "effect": "PreferNoSchedule"}]}, None),
        ({}, {"unschedulable": True}, NOT_TOLERATED),
        (
            {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]},
            {"unschedulable": True},
            None,
        ),
    ],
)
def test_which_nodes_admit_a_pod(pod_spec, node_spec, why_not):
    host = node_info(typed(node("n", {"disk": "ssd"}) | {"spec": node_spec}, Node))

    assert why_not_admitted(info(spec=pod_spec).scheduling.node_rules, host) == why_not


def port(number, **fields):
    return {"container": {"ports": [{"containerPort": 80, "hostPort": number, **fields}]}}


def avoiding(app, key="kubernetes.io/hostname", **fields):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}
    return {"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}}


DB = {"labels": {"app": "db"}}


@pytest.mark.parametrize(
    ("one", "other", "clashes"),
    [
        (port(80), port(80), True),
        (port(80), port(81), False),
        (port(0), port(0), False),
        (port(80), port(80, protocol="UDP"), False),
        (port(80, hostIP="192.0.2.1"), port(80, hostIP="192.0.2.2"), False),
        (port(80, hostIP="192.0.2.1"), port(80), True),
        (port(0) | {"spec": {"hostNetwork": True}}, port(80), True),
        (avoiding("db"), DB, True),
        (avoiding("web"), DB, False),
        (avoiding("db", "topology.kubernetes.io/zone"), DB, False),
        (avoiding("db"), DB | {"namespace": "other"}, False),
        (avoiding("db", namespaces=["other"]), DB | {"namespace": "other"}, True),
        (avoiding("db", namespaceSelector={}), DB | {"namespace": "other"}, True),
    ],
)
def test_which_pods_cannot_share_a_node(one, other, clashes):
    assert clash(info(**one), info(**other)) == clash(info(**other), info(**one)) == clashes
