"""The sandbox does what the other end-to-end tests take for granted."""

import re
import signal
import sys

import pytest
import yaml

from sandbox import commands, probes
from sandbox.cluster import Cluster
from sandbox.environment import resolve_env
from sandbox.errors import ApiError, SandboxError
from sandbox.kubelet import LINGER
from sandbox.nodes import demo_nodes
from sandbox.paths import REPOSITORY
from sandbox.volumes import EXAMPLE_VOLUMES, persistent_volume
from sandbox.waiting import wait_for
from tests.builders import pod
from tests.process_support import has_exited

pytestmark = pytest.mark.slow

SECOND_SCHEDULER = """
apiVersion: v1
kind: ServiceAccount
metadata: {name: second, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: second, namespace: kube-system}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    profiles: [{schedulerName: second}]
  note: http://127.0.0.1:8888
---
apiVersion: v1
kind: Service
metadata: {name: second, namespace: kube-system}
spec: {selector: {app: second}, ports: [{port: 10443, targetPort: https}]}
---
apiVersion: v1
kind: Pod
metadata: {name: second, namespace: kube-system, labels: {app: second}}
spec:
  serviceAccountName: second
  volumes: [{name: config, configMap: {name: second}}]
  containers:
    - name: kube-scheduler
      image: registry.k8s.io/kube-scheduler:v1.34.3
      command: [kube-scheduler, --config=/etc/second/config.yaml, --bind-address=$(POD_IP)]
      args: [--authentication-skip-lookup]
      env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      ports: [{name: https, containerPort: 10259}]
      readinessProbe: {httpGet: {scheme: HTTPS, port: https, path: /readyz}}
      volumeMounts: [{name: config, mountPath: /etc/second}]
"""

DOOMED_OWNER = """
import os, pathlib, signal, sys
from sandbox.processes import Supervisor
child = Supervisor(pathlib.Path(sys.argv[1])).spawn("child", ["sleep", "600"], os.environ)
assert child.returncode is None
print(child.pid, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.add_nodes(demo_nodes())
        yield cluster


def is_ready(cluster, name, namespace=None):
    conditions = cluster.api.get("Pod", name, namespace)["status"].get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def test_a_job_runs_and_completes(cluster):
    cluster.kubectl("create", "job", "once", "--image=pause")
    [task] = wait_for(lambda: cluster.api.list("Pod", labels={"job-name": "once"}), "the Job's pod")
    wait_for(lambda: is_ready(cluster, task["metadata"]["name"]), "the pod to be ready")

    cluster.finish_pod("default", task["metadata"]["name"])

    assert wait_for(lambda: cluster.api.get("Job", "once")["status"].get("succeeded"), "the Job to succeed") == 1


def test_each_claim_in_the_examples_gets_a_volume(cluster):
    examples = [made for path in REPOSITORY.glob("examples/**/*.yaml") for made in yaml.safe_load_all(path.read_text())]
    claims = [cluster.api.create(made) for made in examples if made.get("kind") == "PersistentVolumeClaim"]

    for name in EXAMPLE_VOLUMES:
        cluster.api.create(persistent_volume(name))

    def phases():
        return {cluster.api.get(claim["kind"], claim["metadata"]["name"])["status"]["phase"] for claim in claims}

    wait_for(lambda: phases() == {"Bound"}, "every claim to be bound")


def test_the_demo_shows_variables_racks_and_backup_room():
    printed = commands.run([sys.executable, "-m", "sandbox", "demo"], cwd=REPOSITORY, timeout=280).stdout

    text = " ".join(printed.split())
    assert text.count("TF_CONFIG=") == 4
    assert re.search(r"closeknit (· )*■■■■ (· )*1 stock scheduler", text), printed
    assert re.search(r"landed on edge-[12], at [04] ms\. .*edge-[12]", text), printed


def test_a_deleted_pod_goes_unless_it_lingers(cluster):
    for name, annotations in (("lingering", {LINGER: ""}), ("prompt", None)):
        cluster.api.create(pod(name, annotations=annotations, spec={"nodeName": "edge-1"}))
        cluster.api.delete("Pod", name)

    wait_for(lambda: not cluster.api.get("Pod", "prompt"), "the plain pod to go")
    assert "deletionTimestamp" in cluster.api.get("Pod", "lingering")["metadata"]

    cluster.api.patch("Pod", "lingering", {"metadata": {"annotations": {LINGER: None}}})
    wait_for(lambda: not cluster.api.get("Pod", "lingering"), "the released pod to go")


def test_a_container_really_runs_under_its_own_account(cluster):
    cluster.kubectl("apply", "-f", "-", stdin=SECOND_SCHEDULER)
    [first] = wait_for(lambda: cluster.containers("kube-scheduler"), "the process")
    refusal = 'User \\"system:serviceaccount:kube-system:second\\" cannot list'
    wait_for(lambda: refusal in first.log.read_text(), "RBAC to refuse it")
    assert not is_ready(cluster, "second", "kube-system")
    [note] = cluster.directory.glob("pods/*/volumes/config/note")
    assert note.read_text() == f"http://{first.localhost}:8888"

    cluster.kubectl(
        "create", "clusterrolebinding", "second", "--clusterrole=cluster-admin", "--serviceaccount=kube-system:second"
    )
    first.kill()
    wait_for(lambda: is_ready(cluster, "second", "kube-system"), "the restarted scheduler to be ready")
    [second] = cluster.containers("kube-scheduler")
    assert second.pid != first.pid
    service = cluster.api.get("Service", "second", "kube-system")["spec"]["clusterIP"]
    assert probes.answers(service, 10443, "/readyz", tls=True)
    cluster.api.create(pod("placed", spec={"schedulerName": "second"}))
    wait_for(lambda: is_ready(cluster, "placed"), "the second scheduler to bind a pod")

    cluster.api.delete("Pod", "second", "kube-system")
    wait_for(lambda: not cluster.api.get("Pod", "second", "kube-system"), "the scheduler's pod to go")
    assert has_exited(second.pid)
    assert not probes.answers(service, 10443)


def test_pods_still_run_after_the_control_plane_restarts(cluster):
    cluster.restart_apiserver()
    cluster.start_scheduler({"profiles": [{"schedulerName": "default-scheduler"}, {"schedulerName": "extra"}]})

    cluster.api.create(pod("afterwards", spec={"schedulerName": "extra"}))

    assert wait_for(lambda: is_ready(cluster, "afterwards"), "the pod to be ready")


def test_a_watch_that_the_server_ends_with_an_error_raises_it(cluster):
    cluster.restart_apiserver()  # a new one has no history
    with pytest.raises(ApiError, match="410: too old resource version"):
        next(cluster.api.watch(cluster.api.path("Pod"), resourceVersion="1", timeoutSeconds="10"))


def test_failures_say_why(cluster):
    with pytest.raises(ApiError, match="already exists") as refusal:
        cluster.add_nodes(demo_nodes()[:1])
    assert refusal.value.status == 409
    with pytest.raises(SandboxError, match='pods "absent" not found'):
        cluster.kubectl("get", "pod", "absent")
    with pytest.raises(SandboxError, match=r"(?s)exited with status 1.*no such flag"):
        cluster.spawn("broken", ["sh", "-c", "echo no such flag; exit 1"]).wait_until(lambda: False)


def test_nothing_dials_off_loopback(cluster):
    """`cluster` has installed the programs, which the cases could not do without a network."""
    isolated = ["unshare", "--user", "--map-root-user", "--net"]
    cases = [sys.executable, "-m", "pytest", "--tb=short", "tests/e2e/offline_cases.py"]

    ran = commands.run([*isolated, *cases], cwd=REPOSITORY, check=False, timeout=280)

    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_nothing_outlives_an_owner_that_is_killed(tmp_path):
    owner = commands.run([sys.executable, "-c", DOOMED_OWNER, tmp_path], cwd=REPOSITORY, check=False)

    assert owner.returncode == -signal.SIGKILL
    child = int(owner.stdout)
    wait_for(lambda: has_exited(child) and not tmp_path.exists(), "the child and its directory to go")


def test_variables_resolve_in_order_as_in_a_kubelet():
    variables = [
        {"name": "EARLY", "value": "$(INDEX)"},
        {"name": "INDEX", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['a.io/index']"}}},
        {"name": "RAW", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['raw']"}}},
        {"name": "LATE", "value": "$(INDEX) $$(INDEX) $$$(INDEX) $(RAW) $5 $(open"},
    ]
    metadata = {"annotations": {"a.io/index": "3"}, "labels": {"raw": "$(INDEX)"}}

    assert resolve_env({"metadata": metadata}, {"env": variables}) == {
        "EARLY": "$(INDEX)",
        "INDEX": "3",
        "RAW": "$(INDEX)",
        "LATE": "3 $(INDEX) $3 $(INDEX) $5 $(open",
    }
