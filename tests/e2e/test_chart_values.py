"""The values that a security review asks for, and the second scheduler's flags, as real helm renders them."""

import json

import pytest

from sandbox.environment import expand
from tests.chart_support import (
    DEFAULT_MODE,
    DIGEST,
    FILE_AGENT,
    NAMESPACE,
    REVIEWED,
    SELECTOR,
    containers,
    render,
    templates,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"


def every_pod(objects):
    return templates(objects) | {
        name: obj["spec"]["template"] for (kind, name), obj in objects.items() if kind == "Job"
    }


@pytest.mark.parametrize(
    ("values", "pods"),
    [
        ({}, {"webhook", "scheduler", "agent", "cleanup", "test"}),
        (DEFAULT_MODE, {"webhook", "extender", "agent", "cleanup", "test"}),
        ({"scheduler": {"enabled": False}}, {"webhook", "agent", "cleanup", "cleanup-conditions", "test"}),
    ],
)
def test_every_pod_has_the_labels_annotations_security_contexts_and_digest(values, pods):
    before = every_pod(render(FILE_AGENT | values))
    after = every_pod(render(FILE_AGENT | values | REVIEWED | {"image": {"digest": DIGEST}}))

    assert {name.removeprefix("closeknit-") for name in after} == pods
    for name, pod in after.items():
        assert pod["metadata"]["labels"] == before[name]["metadata"]["labels"] | REVIEWED["podLabels"]
        assert pod["metadata"]["annotations"].keys() == {"note", *before[name]["metadata"].get("annotations", ())}
        assert pod["metadata"]["annotations"]["note"] == REVIEWED["podAnnotations"]["note"]
        assert pod["spec"]["securityContext"] == {
            "runAsNonRoot": True,
            "runAsUser": 1000650000,
            "fsGroup": 7,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        for container in pod["spec"]["containers"]:
            assert container["image"].endswith(f"@{DIGEST}") == (container["name"] != "kube-scheduler")
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": False,
                "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
            }


def test_a_release_that_lacks_the_newer_values_renders_as_with_their_defaults():
    absent = dict.fromkeys([*REVIEWED, "affinity", "topologySpreadConstraints"]) | {
        "image": {"digest": None},
        "webhook": dict.fromkeys(["namespaceSelector", "hostNetwork", "port"]),
        "scheduler": {"featureGates": None, "extraArgs": None, "image": {"digest": None}},
        "agent": FILE_AGENT["agent"] | {"affinity": None},
    }

    assert render(absent) == render(FILE_AGENT)


def test_affinity_and_spread_add_to_the_charts_own():
    pool = {"key": "pool", "operator": "Exists"}
    liked = {"weight": 1, "preference": {"matchExpressions": [pool]}}
    nodes = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [pool]}]}, PREFERRED: [liked]}
    apart = {REQUIRED: [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}]}
    zones = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    values = {"affinity": {"nodeAffinity": nodes, "podAntiAffinity": apart}, "topologySpreadConstraints": [zones]}
    before = every_pod(render({}))
    after = every_pod(render(values | {"agent": {"enabled": True, "affinity": {"podAntiAffinity": apart}}}))

    for server in ("closeknit-webhook", "closeknit-scheduler"):
        own, spec = before[server]["spec"], after[server]["spec"]
        [not_windows] = own["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"]
        [by_node] = own["topologySpreadConstraints"]
        assert spec["affinity"] == {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [pool, not_windows]}]},
                PREFERRED: [*own["affinity"]["nodeAffinity"][PREFERRED], liked],
            },
            "podAntiAffinity": apart,
        }
        counted = {key: by_node[key] for key in ("labelSelector", "matchLabelKeys")}
        assert spec["topologySpreadConstraints"] == [by_node, zones | counted]
    for hook in ("closeknit-cleanup", "closeknit-test"):
        assert after[hook]["spec"]["affinity"] == {"nodeAffinity": nodes}
    assert after["closeknit-agent"]["spec"]["affinity"] == {"podAntiAffinity": apart}


def test_a_spread_over_nodes_replaces_the_charts():
    given = [{"topologyKey": HOSTNAME, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}]

    for pod in templates(render({"topologySpreadConstraints": given})).values():
        assert pod["spec"]["topologySpreadConstraints"] == given


@pytest.mark.parametrize(
    ("version", "gates", "flag"),
    [
        ("1.32.1", {}, None),
        ("1.32.1", {"B": False, "A": True}, "A=true,B=false"),
        ("1.35.0", {"GenericWorkload": True, "Gone": None}, "GenericWorkload=true,SchedulerAsyncPreemption=false"),
        ("1.35.0", {"SchedulerAsyncPreemption": True}, "SchedulerAsyncPreemption=true"),
    ],
)
def test_the_users_gates_and_the_charts_make_one_flag(version, gates, flag):
    args = containers(render({"scheduler": {"featureGates": gates}}, version=version))["kube-scheduler"]["args"]

    assert args[2:] == ([f"--feature-gates={flag}"] if flag else [])


def test_the_scheduler_gets_its_digest_and_its_arguments_as_they_were_written():
    given = ["--v=4", "--vmodule=a: $(POD_IP) $$ #\n- b"]
    scheduler = containers(render({"scheduler": {"extraArgs": given, "image": {"digest": DIGEST}}}))["kube-scheduler"]

    assert [expand(arg, {"POD_IP": "x"}) for arg in scheduler["args"][-2:]] == given
    assert scheduler["image"] == f"registry.k8s.io/kube-scheduler:v1.34.3@{DIGEST}"


@pytest.mark.parametrize(
    ("webhook", "port"), [({}, 10250), ({"port": 9443}, 9443), ({"hostNetwork": True}, 9724)], ids=str
)
def test_the_webhook_has_one_port_wherever_it_is_named(webhook, port):
    objects = render({"webhook": webhook})
    pod, container = templates(objects)["closeknit-webhook"]["spec"], containers(objects)["webhook"]

    assert f"--listen=[$(POD_IP)]:{port}" in container["args"]
    assert container["ports"] == [{"name": "https", "containerPort": port}]
    assert [field["httpGet"]["port"] for name, field in container.items() if name.endswith("Probe")] == [port] * 3
    assert objects["Service", "closeknit-webhook"]["spec"]["ports"][0]["targetPort"] == "https"
    assert pod.get("dnsPolicy") == ("ClusterFirstWithHostNet" if "hostNetwork" in webhook else None)


def test_no_selector_brings_kube_system_or_its_own_namespace_to_any_webhook():
    objects = render({"webhook": {"namespaceSelector": SELECTOR}})
    hooks = [hook for obj in objects.values() for hook in obj.get("webhooks", ())]
    rules = [
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", NAMESPACE]},
        *SELECTOR["matchExpressions"],
        {"key": "closeknit", "operator": "In", "values": ["on"]},
    ]

    assert len(hooks) >= 5
    assert all(hook["namespaceSelector"] == {"matchExpressions": rules} for hook in hooks)
    assert "left-out" not in json.dumps(list(render({}).values()))


@pytest.mark.parametrize("separator", ";\t|")
def test_a_table_of_delays_needs_no_comma(separator):
    table = "node,a,b\na,0,2\nb,2,0\n".replace(",", separator)

    assert render({"delays": table})["ConfigMap", "closeknit-settings"]["data"]["delays.csv"] == table


def test_only_a_service_account_needs_a_namespace_to_be_a_viewer():
    subjects = [{"kind": "ServiceAccount", "name": "ci", "namespace": "ml"}, {"kind": "User", "name": "a"}]
    objects = render({"viewer": {"enabled": True, "subjects": subjects}})

    assert objects["ClusterRoleBinding", "closeknit-viewer"]["subjects"] == subjects


def test_the_viewer_is_optional_and_reads_no_secret_and_writes_nothing():
    objects = render({"viewer": {"enabled": True}})
    rules = objects["ClusterRole", "closeknit-viewer"]["rules"]

    assert objects.keys() - render({}).keys() == {("ClusterRole", "closeknit-viewer")}
    assert all(rule["verbs"] == (["get"] if "resourceNames" in rule else ["list"]) for rule in rules)
    assert not {"secrets", "*"} & {resource for rule in rules for resource in rule["resources"]}
