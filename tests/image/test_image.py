"""The Dockerfile, built and run by buildah with no container engine. The container shares this machine's network."""

import json
import os
import ssl
from pathlib import Path

import pytest

from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.paths import REPOSITORY
from sandbox.ports import LOCALHOST
from sandbox.real import debian
from tests.builders import pod
from tests.packaging_support import BUILD_SECONDS, IMPORT_EVERYTHING, PLAN, SERVERS, check_plan, check_server, run

pytestmark = pytest.mark.time_limit(BUILD_SECONDS)

NAMESPACE = "ops"
ACCOUNTS = {"webhook": "closeknit-webhook", "extender": "closeknit-scheduler", "agent": "closeknit-agent"}


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, with storage of its own."""
    storage = tmp_path_factory.mktemp("buildah")
    command = ["buildah", "--storage-driver=vfs", f"--root={storage}/root", f"--runroot={storage}/run"]
    yield command
    run(*command, "rm", "--all")
    run(*command, "rmi", "--all", "--force")


def debian_with_python(buildah):
    """A base that needs no image registry."""
    container = run(*buildah, "from", "scratch")
    run(*buildah, "add", container, debian.with_python(), "/")
    run(*buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin", container)
    run(*buildah, "commit", "--rm", container, "localhost/base")
    return "localhost/base"


@pytest.fixture(scope="module")
def image(buildah):
    base = os.environ.get("BASE_IMAGE") or debian_with_python(buildah)
    # pip then trusts what this machine trusts, such as a proxy's CA.
    trusted = f"--volume={ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    options = f"BUILDER={' '.join(buildah)}", f"BASE_IMAGE={base}", f"BUILD_FLAGS=--isolation=chroot {trusted}"
    run("make", "image", "IMAGE=localhost/closeknit:test", *options, cwd=REPOSITORY)
    return "localhost/closeknit:test"


@pytest.fixture(scope="module")
def config(buildah, image):
    return json.loads(run(*buildah, "inspect", "--type=image", image))["OCIv1"]["config"]


@pytest.fixture(scope="module")
def container(buildah, image):
    return run(*buildah, "from", "--pull-never", image)


@pytest.fixture
def inside(buildah, container, tmp_path):
    """Makes a command that runs in the container. Afterwards, checks that it wrote only where the chart lets it."""
    root, scratch = Path(run(*buildah, "mount", container)), tmp_path / "tmp"
    scratch.mkdir()
    scratch.chmod(0o1777)
    yield lambda *flags: [*buildah, "run", "--isolation=chroot", f"--volume={scratch}:/tmp", *flags, container, "--"]
    assert run("find", root, "-uid", "65532") == ""


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        cluster.add_nodes([node("here")])
        cluster.apply_chart({"agent": {"enabled": True}}, NAMESPACE)
        yield cluster


def in_cluster_flags(cluster, server, directory):
    """What a kubelet gives a pod of the server's ServiceAccount."""
    made = pod(server, spec={"nodeName": "here", "serviceAccountName": ACCOUNTS[server]})
    cluster.api.create(made | {"metadata": {"name": server, "namespace": NAMESPACE}})
    bound_to = {"apiVersion": "v1", "kind": "Pod", "name": server}
    account = directory / "kubernetes.io" / "serviceaccount"
    account.mkdir(parents=True)
    for name, text in {
        "token": cluster.api.token(ACCOUNTS[server], NAMESPACE, bound_to),
        "ca.crt": cluster.credentials.ca.read_text(),
        "namespace": NAMESPACE,
    }.items():
        (account / name).write_text(text)
    return [
        f"--volume={directory}:/run/secrets:ro",  # buildah's chroot would not follow the link /var/run
        f"--env=KUBERNETES_SERVICE_HOST={LOCALHOST}",
        f"--env=KUBERNETES_SERVICE_PORT={cluster.credentials.port}",
    ]


def test_it_runs_as_a_user_that_the_kubelet_can_verify(config, inside):
    assert config["User"] == "65532:65532"
    assert run(*inside(), "id", "-u") == "65532"


def test_it_holds_the_pinned_packages_and_no_installer(inside):
    listing = "import importlib.metadata as m; print(*(f'{d.name}=={d.version}' for d in m.distributions()))"
    held = set(run(*inside(), "python3", "-c", listing).lower().replace("_", "-").split())
    pinned = {line.split()[0] for line in (REPOSITORY / "requirements.txt").read_text().splitlines() if "==" in line}

    assert {entry.partition("==")[0] for entry in held ^ pinned} - {"setuptools"} == {"closeknit"}
    assert run(*inside(), "python3", "-c", IMPORT_EVERYTHING).startswith("/opt/closeknit/")


def test_it_plans(config, inside):
    examples = (f"--volume={REPOSITORY}/examples:/mnt:ro", "--workingdir=/mnt")

    check_plan(run(*inside(*examples), *config["Entrypoint"], *PLAN))


@pytest.mark.parametrize("server", SERVERS)
def test_it_serves_with_a_pods_credentials(config, inside, cluster, server, tmp_path):
    flags = in_cluster_flags(cluster, server, tmp_path / "secrets")

    check_server(cluster, [*inside(*flags), *config["Entrypoint"]], server)
