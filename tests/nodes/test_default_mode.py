"""Mode `default`, with kube-scheduler as a static pod that has the configuration which the manual prints."""

import json
import re
import shlex

import yaml

from sandbox import binaries, commands
from sandbox.chart import NAMESPACE, RELEASE
from sandbox.credentials import SCHEDULER
from sandbox.paths import REPOSITORY
from sandbox.real import images
from sandbox.real.cluster import RealCluster
from sandbox.waiting import wait_for
from tests.builders import RACK, deployment, indexed_job
from tests.e2e.tenant import Tenant
from tests.nodes.support import IDLE, ready, servers

MANUAL = (REPOSITORY / "docs" / "install.md").read_text()
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
KUBECONFIG = "/etc/kubernetes/scheduler.conf"


def static_pod():
    """The gist of what kubeadm writes from the manual's ClusterConfiguration, and the path of its `--config`."""
    (block,) = re.findall(r"```yaml\n( +scheduler:\n.*?)```", MANUAL, re.S)
    settings = yaml.safe_load(block)["scheduler"]
    args = {arg["name"]: arg["value"] for arg in settings["extraArgs"]}
    volumes = [{"name": "kubeconfig", "hostPath": KUBECONFIG, "mountPath": KUBECONFIG, "pathType": "File"}]
    volumes += settings["extraVolumes"]
    (gates,) = re.findall(r"also give it `(--feature-gates=\S+)`", MANUAL)
    flags = [
        f"--{name}={KUBECONFIG}" for name in ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig")
    ]
    container = {
        "name": "kube-scheduler",
        "image": f"registry.k8s.io/kube-scheduler:v{binaries.KUBERNETES_VERSION}",
        "command": ["kube-scheduler", *flags, gates, *(f"--{name}={value}" for name, value in args.items())],
        "volumeMounts": [{"name": v["name"], "mountPath": v["mountPath"], "readOnly": True} for v in volumes],
    }
    spec = {
        "hostNetwork": True,
        "containers": [container],
        "volumes": [{"name": v["name"], "hostPath": {"path": v["hostPath"], "type": v["pathType"]}} for v in volumes],
    }
    metadata = {"name": "kube-scheduler", "namespace": "kube-system"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, args["config"]


def test_the_clusters_own_scheduler_places_jobs_through_the_extender():
    with RealCluster() as cluster:
        cluster.add_image(images.idle(IDLE))
        cluster.add_nodes({"control": {CONTROL_PLANE: ""}, "a": {RACK: "a"}, "b": {RACK: "b"}})
        cluster.kubectl("taint", "node", "control", f"{CONTROL_PLANE}:NoSchedule")
        privileged = {"pod-security.kubernetes.io/enforce": "privileged"}
        cluster.api.create({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": privileged}})
        cluster.install({"scheduler": {"mode": "default"}})
        assert [pod["spec"]["nodeName"] for pod in servers(cluster, "scheduler")] == ["control"]

        (command,) = re.findall(r"(closeknit scheduler-config .*--default-scheduler) >", MANUAL)
        manifest, path = static_pod()
        control = cluster.nodes["control"].machine
        cluster.control_plane.stop_scheduler()
        control.write(path, commands.run(shlex.split(command), env=cluster.environment).stdout)
        control.write(KUBECONFIG, cluster.control_plane.kubeconfig(SCHEDULER))
        control.write("/etc/kubernetes/manifests/kube-scheduler.json", json.dumps(manifest))

        tenant = Tenant(cluster)
        tenant.create(
            deployment("plain"),
            indexed_job("fits", 2, job="fits", cpu="700m", within="rack"),
            # kube-scheduler alone would start some of these.
            indexed_job("wide", 4, job="wide", cpu="700m", within="rack"),
        )
        assert ready(tenant, "plain", 1)[0]["spec"]["schedulerName"] == "default-scheduler"
        assert len({pod["spec"]["nodeName"] for pod in ready(tenant, "fits", 2)}) == 1
        wait_for(lambda: len(tenant.pods("wide")) == 4, "the job that fits no rack")
        assert "rack" in tenant.waiting("wide", "NoDomain")
        assert tenant.nodes_of("wide") == []
        assert "Succeeded" in cluster.helm("test", RELEASE, "-n", NAMESPACE).stdout
