"""The chart as real helm renders it, and stand-ins for the other projects' CRDs that it uses."""

import json
from functools import cache

import yaml

from sandbox import binaries, commands
from sandbox.paths import CHART, REPOSITORY
from sandbox.waiting import wait_for

NAMESPACE = "ops"
WORKLOAD_KINDS = ("Deployment", "DaemonSet")
DEFAULT_MODE = {"scheduler": {"mode": "default"}}
GCE_AGENT = {"agent": {"enabled": True, "provider": "gce", "metadataUrl": "http://127.0.0.1:1/?a: b"}}
FILE_AGENT = {"agent": {"enabled": True, "provider": "file", "topologyFile": "/etc/site/place.json"}}
TUNED = {
    "image": {"repository": "example.com/closeknit", "tag": "1"},
    "imagePullSecrets": [{"name": "login"}],
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "clusterDomain": "cluster.local",
    "levels": ["example.com/hall", "rack"],
    "delays": '\ufeff,"zürich",b\r\n"zürich",0,2.5\r\nb,2.5,0\r\n',
    "schedulerAliases": ["custom-scheduler", "no"],
    "priorityClassName": "system-cluster-critical",
    "cloudOnly": True,
    "backup": {"failoverAfter": 7, "capPerNamespace": {"cpu": 8, "memory": "32Gi"}, "pauseImage": "example.com/pause"},
}
API_SERVER = {"ipBlock": {"cidr": "192.0.2.0/28"}}
PROMETHEUS = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
INTEGRATED = {
    "webhook": {"certManager": {"enabled": True}},
    "networkPolicy": {"enabled": True, "apiServer": [API_SERVER], "metrics": [PROMETHEUS]},
    "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
}
DIGEST = "sha256:" + "0123456789abcdef" * 4
REVIEWED = {
    "podLabels": {"team": "no", "example.com/cost-centre": "0123"},
    "podAnnotations": {"note": 'a: "b"\n---\n{{ .Release.Name }} $(POD_IP) <é>\n'},
    "podSecurityContext": {"runAsUser": 1000650000, "runAsGroup": None, "fsGroup": 7},
    "containerSecurityContext": {"readOnlyRootFilesystem": False, "capabilities": {"add": ["NET_BIND_SERVICE"]}},
    "logLevel": "warning",
    "viewer": {"enabled": True, "subjects": [{"kind": "Group", "name": "system:serviceaccounts:viewers"}]},
}
SELECTOR = {
    "matchLabels": {"closeknit": "on"},
    "matchExpressions": [{"key": "example.com/frozen", "operator": "DoesNotExist"}],
}
VARIANTS = {
    "defaults": {},
    "tuned": TUNED | FILE_AGENT | INTEGRATED | REVIEWED,
    "on the host": TUNED | DEFAULT_MODE | GCE_AGENT | {"networkPolicy": {"enabled": True}},
    "edge": yaml.safe_load((REPOSITORY / "examples" / "edge-values.yaml").read_text()),
}
FOREIGN_KINDS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "Certificate": "cert-manager.io/v1",
    "Issuer": "cert-manager.io/v1",
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
}


def helm(*args, values, version="1.34.3"):
    argv = [binaries.find("helm"), *args, CHART, "-n", NAMESPACE, "--kube-version", version, "-f", "-"]
    return commands.run(argv, stdin=json.dumps(values), check=False)


@cache
def _template(values_json, *flags, **options):
    result = helm("template", "closeknit", *flags, values=json.loads(values_json), **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def render(values, *flags, **options):
    objects = yaml.load_all(_template(json.dumps(values), *flags, **options), yaml.CSafeLoader)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj}


def templates(objects):
    return {name: obj["spec"]["template"] for (kind, name), obj in objects.items() if kind in WORKLOAD_KINDS}


def containers(objects):
    return {each["name"]: each for template in templates(objects).values() for each in template["spec"]["containers"]}


def alerts(objects):
    [group] = objects["PrometheusRule", "closeknit"]["spec"]["groups"]
    return group["rules"]


def foreign_crd(kind):
    """With no schema and no controller: the objects are only stored."""
    group, version = FOREIGN_KINDS[kind].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return {"kind": "CustomResourceDefinition", "metadata": {"name": f"{kind.lower()}s.{group}"}, "spec": spec}


def define_foreign_kinds(cluster):
    for kind in FOREIGN_KINDS:
        cluster.api.create(foreign_crd(kind))

    def served():
        names = cluster.kubectl("api-resources", "--no-headers", check=False).stdout.split()
        return FOREIGN_KINDS.keys() <= set(names)

    wait_for(served, "the CRDs to be served")
