"""The sandbox runs the Kubernetes that it is asked for, or says why it cannot."""

import re
import sys
from pathlib import Path

import pytest
import urllib3

from sandbox import binaries, commands, probes
from sandbox.cluster import Cluster
from sandbox.credentials import ADMIN
from sandbox.errors import SandboxError
from sandbox.paths import REPOSITORY, STATE
from sandbox.programs import parse_feature_gates


def gates_of_closeknits_scheduler(cluster):
    [scheduler] = cluster.containers("kube-scheduler")
    headers = {"Authorization": f"Bearer {cluster.credentials.tokens[ADMIN]}"}
    with urllib3.PoolManager(ssl_context=probes.UNVERIFIED, cert_reqs="CERT_NONE") as pool:
        return gates_in(
            pool.request("GET", f"https://{scheduler.address}:10259/metrics", headers=headers).data.decode()
        )


def gates_in(metrics):
    return {gate: on == "1" for gate, on in re.findall(r'kubernetes_feature_enabled\{name="(\w+)".* (\d)', metrics)}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_every_component_has_the_version_and_the_gates_of_the_environment(monkeypatch):
    monkeypatch.setenv("SANDBOX_KUBERNETES_VERSION", "1.33")
    monkeypatch.setenv("SANDBOX_FEATURE_GATES", "PodLevelResources=true")
    with Cluster() as cluster:
        cluster.install({"scheduler": {"replicas": 1}})

        assert cluster.api.request("GET", "/version")["minor"] == "33"
        assert gates_in(cluster.api.request("GET", "/metrics"))["PodLevelResources"]
        gates = gates_of_closeknits_scheduler(cluster)
        assert gates["PodLevelResources"]
        assert not gates["SchedulerAsyncPreemption"], "the chart's own gate should stay"
        components = [process for process in cluster.processes() if "kube-" in process.name]
        assert len(components) == 4
        for process in components:
            program, *flags = Path(f"/proc/{process.pid}/cmdline").read_text().split("\0")
            assert commands.run([program, "--version"]).stdout.startswith("Kubernetes v1.33.")
            assert "PodLevelResources=true" in " ".join(flags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": "latest"}, "'latest' is not a Kubernetes version"),
        ({"version": "1.29"}, "closeknit needs 1.30 or later"),
        (
            {"version": "1.34", "feature_gates": {"DRAExtendedResources": True}},
            r"v1\.34\.\d+ has no feature gate DRAExtendedResources .* Did you mean DRAExtendedResource\?",
        ),
    ],
)
def test_what_cannot_be_run_is_refused_before_anything_starts(options, message):
    with pytest.raises(SandboxError, match=message):
        Cluster(**options)


@pytest.mark.slow
def test_a_version_that_conda_forge_lacks_is_refused_with_those_that_it_has():
    argv = [sys.executable, "-m", "sandbox", "up", "--kubernetes-version=1.30.999"]

    refused = commands.run(argv, cwd=REPOSITORY, check=False)

    assert refused.returncode == 1
    assert re.match(rf"Error: cannot install .*1\.30\.999 .* has only .*{binaries.KUBERNETES_VERSION}", refused.stderr)
    assert not (STATE / "kubernetes-1.30.999").exists()


def test_gates_are_written_as_for_kubernetes():
    assert parse_feature_gates("One=true, Other=False,") == {"One": True, "Other": False}
    for wrong in ("One", "One=yes", "=true"):
        with pytest.raises(SandboxError, match="give Name=true or Name=false"):
            parse_feature_gates(wrong)
