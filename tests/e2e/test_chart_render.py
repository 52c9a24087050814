"""The chart as real helm renders it."""

import json
import os
import re
from unittest import mock

import click
import pytest
import yaml

from sandbox.environment import resolve_env
from sandbox.paths import CHART, REPOSITORY
from tests.chart_support import (
    API_SERVER,
    DEFAULT_MODE,
    FILE_AGENT,
    INTEGRATED,
    NAMESPACE,
    PROMETHEUS,
    TUNED,
    VARIANTS,
    alerts,
    containers,
    helm,
    render,
    templates,
)
from tests.views_support import run
from webhook import __version__
from webhook.cli.main import main


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_it_lints_and_renders_the_same_twice_without_certificates(values):
    lint = helm("lint", "--strict", values=values)
    first, second = (helm("template", "closeknit", values=values).stdout for _ in range(2))

    assert lint.returncode == 0, lint.stdout
    assert first == second
    assert "caBundle" not in first
    assert not [obj for obj in yaml.safe_load_all(first) if obj["kind"] == "Secret" and "data" in obj]


def test_the_default_image_has_the_packages_version():
    assert containers(render({}))["webhook"]["image"] == f"closeknit:{__version__}"


def flags_of(server, objects):
    """What a server's own parser makes of the variables that a kubelet would give its container."""

    def read(kind, name):
        return {key: value.encode() for key, value in objects[kind, name]["data"].items()}

    variables = resolve_env({}, containers(objects)[server], read)
    command = main.get_command(click.Context(main), server)
    with mock.patch.dict(os.environ, variables):
        return command.make_context(server, ["--listen=127.0.0.1:1"]).params


def test_values_reach_the_flags_and_files():
    objects = render(
        TUNED | FILE_AGENT | {"scheduler": {"port": 9000, "giveBackAfter": 10_000_000, "allowMoves": True}}
    )
    args = {name: set(container["args"]) for name, container in containers(objects).items()}
    pods = {name: template["spec"] for name, template in templates(objects).items()}
    webhook = {"cluster_domain": "cluster.local", "aliases": ("custom-scheduler", "no"), "failover_after": 7}
    extender = {
        "levels": ("example.com/hall", "rack"),
        "give_back_after": 10_000_000,
        "cloud_only": True,
        "moves": True,
        "dedicated": True,
        "device_policy": True,
        "backup_cap": {"cpu": 8000, "memory": 2**35},
        "pause_image": "example.com/pause",
    }

    assert {name: flags_of("webhook", objects)[name] for name in webhook} == webhook
    assert {name: flags_of("extender", objects)[name] for name in extender} == extender
    assert "--namespace=ops" in args["webhook"]
    assert args["extender"] >= {"--listen=127.0.0.1:9000", "--delays=/etc/closeknit/delays.csv"}
    assert args["agent"] >= {"--provider=file", "--topology-file=/etc/closeknit/place.json"}
    assert objects["ConfigMap", "closeknit-settings"]["data"]["delays.csv"] == TUNED["delays"]
    assert {pod["priorityClassName"] for pod in pods.values()} == {"system-cluster-critical"}
    assert {name for name, pod in pods.items() if "nodeSelector" in pod} == {"closeknit-webhook", "closeknit-scheduler"}
    assert not any(pod.get("hostNetwork") for pod in pods.values())


def test_the_schedulers_configuration_is_what_the_command_prints():
    rendered = render(TUNED | {"scheduler": {"port": 9000}})["ConfigMap", "closeknit-scheduler"]["data"]["config.yaml"]
    printed = run("scheduler-config", "--url=http://127.0.0.1:9000", "-n", NAMESPACE).stdout

    assert yaml.safe_load(rendered) == yaml.safe_load(printed)


def test_a_large_cap_is_a_quantity():
    objects = render({"backup": {"capPerNamespace": {"memory": 34359738368, "cpu": 0.5}}})

    assert flags_of("extender", objects)["backup_cap"] == {"cpu": 500, "memory": 2**35}


@pytest.mark.parametrize("mode", ["second", "default"])
@pytest.mark.parametrize(("value", "is_off"), [(True, False), (False, True), (None, False)])
def test_preemption_is_off_only_if_the_value_is_false_and_not_if_an_older_release_lacks_it(mode, value, is_off):
    objects = render({"scheduler": {"mode": mode, "preemption": value}})

    assert flags_of("extender", objects)["no_preemption"] is is_off


def test_settings_that_are_not_set_leave_their_flags_off():
    objects = render(DEFAULT_MODE | {"levels": None, "schedulerAliases": None, "cloudOnly": None, "delays": None})
    flags = flags_of("webhook", objects) | flags_of("extender", objects)
    unset = ("cluster_domain", "aliases", "no_scheduler", "levels", "cloud_only", "moves", "dedicated", "backup_cap")

    assert [name for name in unset if flags[name]] == []
    assert flags_of("webhook", render({"scheduler": {"enabled": False}}))["no_scheduler"]


@pytest.mark.parametrize(
    ("values", "server"), [({"clusterDomain": "a.b"}, "closeknit-webhook"), ({"levels": ["a"]}, "closeknit-scheduler")]
)
def test_a_changed_setting_restarts_only_the_server_that_reads_it(values, server):
    before, after = templates(render({})), templates(render(values))

    assert [name for name in before if before[name] != after[name]] == [server]


def test_with_cert_manager_the_webhook_writes_no_certificate():
    objects = render(INTEGRATED)
    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    with_own_issuer = render({"webhook": {"certManager": {"enabled": True, "issuerRef": issuer}}})
    leaf, authority = (objects["Certificate", name]["spec"] for name in ("closeknit-webhook", "closeknit-ca"))

    assert objects["Issuer", leaf["issuerRef"]["name"]]["spec"] == {"ca": {"secretName": authority["secretName"]}}
    assert objects["Issuer", authority["issuerRef"]["name"]]["spec"] == {"selfSigned": {}}
    assert not objects.keys() & {("Secret", "closeknit-webhook-tls"), ("Role", "closeknit-webhook")}
    assert "webhookconfigurations" not in json.dumps(objects["ClusterRole", "closeknit-webhook"])
    assert [obj["spec"]["issuerRef"] for key, obj in with_own_issuer.items() if key[0] == "Certificate"] == [issuer]


def test_network_policies_open_each_served_port_to_its_callers_only():
    objects = render(FILE_AGENT | INTEGRATED)
    pods = templates(objects)
    agents = {"podSelector": objects["DaemonSet", "closeknit-agent"]["spec"]["selector"]}
    opened = {}
    for name, pod in pods.items():
        policy = objects["NetworkPolicy", name]["spec"]
        served = {(p["name"], p.get("protocol", "TCP")) for c in pod["spec"]["containers"] for p in c["ports"]}
        for rule in policy["ingress"]:
            [port] = rule["ports"]
            assert (port["port"], port["protocol"]) in served
            opened[name, port["port"]] = rule["from"]
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert policy["egress"][0]["to"] == [API_SERVER]

    assert opened == {
        ("closeknit-webhook", "https"): [API_SERVER, PROMETHEUS],
        ("closeknit-scheduler", "status"): [PROMETHEUS],
        ("closeknit-agent", "status"): [PROMETHEUS],
        ("closeknit-agent", "probes"): [agents],
    }


def test_listing_only_the_scrapers_does_not_shut_the_api_server_out():
    objects = render({"networkPolicy": {"enabled": True, "metrics": [PROMETHEUS]}})

    assert "from" not in objects["NetworkPolicy", "closeknit-webhook"]["spec"]["ingress"][0]


def test_the_manual_lists_every_value():
    def paths(values, prefix=""):
        for key, value in values.items():
            is_group = isinstance(value, dict) and value and not key.lower().endswith(("resources", "selector"))
            yield from paths(value, f"{prefix}{key}.") if is_group else [prefix + key]

    listed = set()
    for row in re.findall(r"^\| (`.*?) \|", (REPOSITORY / "docs" / "install.md").read_text(), re.MULTILINE):
        first, *others = re.findall("`(.*?)`", row)
        listed |= {first, *(first.rpartition(".")[0] + name if name[0] == "." else name for name in others)}

    assert set(paths(yaml.safe_load((CHART / "values.yaml").read_text()))) - listed == set()


def test_the_manual_lists_every_alert():
    rules = alerts(render({"monitoring": {"enabled": True}, "agent": {"enabled": True}}))
    listed = re.findall(r"^\| `(Closeknit\w+)`", (REPOSITORY / "docs" / "operations.md").read_text(), re.MULTILINE)

    assert sorted(listed) == sorted(rule["alert"] for rule in rules)


def test_an_agent_with_no_provider_needs_nothing_of_the_host_or_its_node():
    objects = render({"agent": {"enabled": True}})
    pod = templates(objects)["closeknit-agent"]["spec"]

    assert pod["containers"][0]["args"] == ["agent", "--listen=[$(POD_IP)]:9723"]
    assert "hostNetwork" not in pod
    assert pod["volumes"] == [{"name": "tmp", "emptyDir": {}}]
    assert [rule["apiGroups"] for rule in objects["ClusterRole", "closeknit-agent"]["rules"]] == [["closeknit.io"]] * 2


def test_default_mode_runs_only_the_extender_on_the_control_plane():
    objects = render(TUNED | DEFAULT_MODE)
    pod = objects["DaemonSet", "closeknit-extender"]["spec"]["template"]["spec"]

    assert set(containers(objects)) == {"webhook", "extender"}
    assert pod["hostNetwork"]
    assert pod["nodeSelector"] == {"node-role.kubernetes.io/control-plane": ""}
    assert {"--listen=127.0.0.1:8888", "--status-listen=[$(POD_IP)]:8889"} <= set(pod["containers"][0]["args"])
    assert "system:kube-scheduler" not in json.dumps(list(objects.values()))


@pytest.mark.parametrize(
    "values", [{}, DEFAULT_MODE, {"scheduler": {"enabled": False}}, {"webhook": {"enabled": False}}]
)
def test_every_server_has_a_class_of_the_charts_and_no_hook_has(values):
    objects = render(values | FILE_AGENT)

    for template in templates(objects).values():
        priority = objects["PriorityClass", template["spec"]["priorityClassName"]]
        assert priority["value"] == 1_000_000_000
        assert priority["preemptionPolicy"] == "Never"
    assert "priorityClassName" not in json.dumps([obj for (kind, _), obj in objects.items() if kind == "Job"])


@pytest.mark.parametrize("policies", [True, False])
def test_the_webhook_has_the_verb_to_delete_services_only_where_a_policy_refuses_it(policies):
    rules = render({"admissionPolicies": {"enabled": policies}})["ClusterRole", "closeknit-webhook"]["rules"]

    assert any("delete" in rule["verbs"] for rule in rules if "services" in rule["resources"]) == policies


def test_a_class_of_the_users_replaces_the_charts():
    objects = render(TUNED | DEFAULT_MODE | FILE_AGENT)

    assert {each["spec"]["priorityClassName"] for each in templates(objects).values()} == {"system-cluster-critical"}
    classes = {name for kind, name in objects if kind == "PriorityClass"}
    assert classes == {"closeknit-backup", "closeknit-guard", "closeknit-stand-in"}


@pytest.mark.parametrize("priority", ["", "system-cluster-critical"])
@pytest.mark.parametrize(("off", "left"), [("webhook", "scheduler"), ("scheduler", "webhook")])
def test_a_component_that_is_off_leaves_nothing(off, left, priority):
    objects = render(TUNED | {off: {"enabled": False}, "priorityClassName": priority}, "--no-hooks")
    settings = objects.pop(("ConfigMap", "closeknit-settings"))["data"]
    del objects["Role", "closeknit-settings-reader"]

    assert {obj["metadata"]["labels"]["app.kubernetes.io/component"] for obj in objects.values()} == {left}
    assert ("cluster-domain" in settings, "levels" in settings) == (left == "webhook", left == "scheduler")


@pytest.mark.parametrize("mode", ["second", "default"])
def test_new_delays_restart_the_extender_only(mode):
    before, after = (templates(render({"scheduler": {"mode": mode}, "delays": f",a\na,{ms}"})) for ms in (1, 2))

    assert [name for name in before if before[name] == after[name]] == ["closeknit-webhook"]


@pytest.mark.parametrize(
    ("cluster_version", "override", "tag", "gated"),
    [
        ("v1.30.8-eks-2d5f260", "", "v1.30.8", False),
        ("v1.32.2+k3s1", "", "v1.32.2", False),
        ("v1.33.5-gke.1080000", "", "v1.33.5", True),
        ("v1.30.101-akslts", "", "v1.30.14", False),
        ("v1.31.100", "", "v1.31.14", False),
        ("v1.32.100", "", "v1.32.13", False),
        ("1.30", "", "v1.30.14", False),
        ("1.31", "", "v1.31.14", False),
        ("1.34", "", "v1.34.10", True),
        ("1.99", "", "v1.99.0", False),
        ("v1.30.0", "", "v1.30.14", False),
        ("v1.30.4-eks-a737599", "", "v1.30.14", False),
        ("v1.30.5", "", "v1.30.5", False),
        ("v1.31.0+k3s1", "", "v1.31.14", False),
        ("v1.31.1", "", "v1.31.1", False),
        ("v1.35.0", "", "v1.35.0", True),
        ("v1.37.2", "", "v1.37.2", True),
        ("v1.38.0", "", "v1.38.0", False),
        ("v1.30.8", "v1.30.3", "v1.30.3", False),
        ("v1.33.1", "v1.32.9", "v1.32.9", False),
        ("v1.34.1", "patched", "patched", True),
    ],
)
def test_the_scheduler_follows_the_clusters_version(cluster_version, override, tag, gated):
    objects = render({"scheduler": {"image": {"tag": override}}}, version=cluster_version)
    scheduler = containers(objects)["kube-scheduler"]

    assert scheduler["image"].endswith(f"/kube-scheduler:{tag}")
    assert ("--feature-gates=SchedulerAsyncPreemption=false" in scheduler["args"]) == gated


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"webhok": {}}, "webhok"),
        ({"webhook": {"replicas": 0}}, "replicas"),
        ({"scheduler": {"mode": "third"}}, "mode"),
        ({"scheduler": {"port": 8080}}, "scheduler.port"),
        ({"levels": ["zone,rack"]}, "levels"),
        ({"delays": "delays.csv"}, "delays"),
        ({"delays": ",a\na,0\n".encode("utf-16").decode("latin-1")}, "delays is not UTF-8"),
        ({"schedulerAliases": ["default-scheduler"]}, "scheduler.mode=default"),
        ({"schedulerAliases": ["it's"]}, "schedulerAliases"),
        ({"networkPolicy": {"apiServer": ["192.0.2.0/28"]}}, "apiServer"),
        ({"webhook": {"certManager": {"issuerRef": {"kind": "Issuer"}}}}, "issuerRef"),
        ({"podLabels": {"app.kubernetes.io/component": "x"}}, "podLabels cannot set app.kubernetes.io/component"),
        ({"podLabels": {"closeknit.io/job": "x"}}, "podLabels cannot set closeknit.io/job"),
        ({"podLabels": {"team": "a b"}}, "podLabels"),
        ({"podAnnotations": {"checksum/settings": "x"}}, "podAnnotations cannot set checksum/settings"),
        ({"podAnnotations": {"port": 1}}, "podAnnotations"),
        ({"podSecurityContext": {"readOnlyRootFilesystem": True}}, "readOnlyRootFilesystem"),
        ({"affinity": {"nodeAffinity": {"required": {}}}}, "nodeAffinity"),
        ({"topologySpreadConstraints": [{"topologyKey": "zone"}]}, "maxSkew"),
        ({"image": {"digest": "0123"}}, "digest"),
        ({"logLevel": "loud"}, "logLevel"),
        ({"scheduler": {"featureGates": {"GenericWorkload": "yes"}}}, "GenericWorkload"),
        ({"scheduler": {"extraArgs": ["--feature-gates=A=true"]}}, "use scheduler.featureGates"),
        ({"scheduler": {"extraArgs": ["--secure_port", "--v=1"]}}, "cannot hold --secure-port"),
        ({"webhook": {"port": 443}}, "port"),
        ({"webhook": {"hostNetwork": True, "port": 10250}}, "the kubelet listens there"),
        ({"webhook": {"hostNetwork": True, "port": 8889}} | DEFAULT_MODE, "the extender listens there"),
        ({"webhook": {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}}, "needs values"),
        ({"viewer": {"subjects": [{"kind": "User", "name": "a"}]}}, "viewer.enabled"),
        ({"viewer": {"subjects": [{"kind": "ServiceAccount", "name": "a"}]}}, "missing property 'namespace'"),
        ({"viewer": {"subjects": [{"kind": "ServiceAccount", "name": "a", "namespace": ""}]}}, "0/namespace"),
        ({"agent": {"enabled": True, "provider": "aws"}}, "provider"),
        ({"agent": {"enabled": True, "provider": "file"}}, "agent.topologyFile"),
        ({"agent": {"topologyFile": "/place.json"}}, "topologyFile"),
        ({"agent": FILE_AGENT["agent"] | {"metadataUrl": "http://127.0.0.1:1"}}, "agent.metadataUrl"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    result = helm("template", "closeknit", values=values)

    assert result.returncode != 0
    assert named in result.stderr


def test_an_old_cluster_is_refused():
    assert "kubeVersion" in helm("template", "closeknit", values={}, version="1.29.9").stderr
