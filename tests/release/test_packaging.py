"""closeknit installed outside the checkout, with only the dependencies that it declares."""

import shutil
import sys
import zipfile

import pytest

from sandbox.cluster import Cluster
from sandbox.paths import REPOSITORY
from tests.agent_support import install_crds
from tests.packaging_support import BUILD_SECONDS, IMPORT_EVERYTHING, PLAN, SERVERS, check_plan, check_server, run
from webhook import __version__

pytestmark = pytest.mark.time_limit(BUILD_SECONDS)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's files, so that what is not committed yet is tested too."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).split("\0"):
        if (REPOSITORY / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, copy / name)
    git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--message=copy"]):
        run(*git, *command)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, source)
    [built] = directory.iterdir()
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def scripts(request, source, wheel, tmp_path_factory):
    venv = tmp_path_factory.mktemp(f"from-{request.param}")
    run(sys.executable, "-m", "venv", venv)
    run(
        venv / "bin" / "pip", "install", "--no-compile", wheel if request.param == "wheel" else f"git+{source.as_uri()}"
    )
    return venv / "bin"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        install_crds(cluster)
        yield cluster


def test_the_wheel_holds_the_program_and_its_licence_only(wheel):
    names = zipfile.ZipFile(wheel).namelist()

    assert {name.split("/")[0] for name in names} == {"webhook", "certs", f"closeknit-{__version__}.dist-info"}
    assert any(name.endswith("/LICENSE") for name in names)


def test_every_module_imports(scripts, tmp_path):
    assert run(scripts / "python", "-I", "-c", IMPORT_EVERYTHING, cwd=tmp_path).startswith(str(scripts.parent))


@pytest.mark.parametrize("program", ["closeknit", "kubectl-closeknit"])
def test_it_plans(scripts, source, program):
    check_plan(run(scripts / program, *PLAN, cwd=source / "examples"))


@pytest.mark.parametrize("server", SERVERS)
def test_it_serves(scripts, cluster, server):
    check_server(cluster, [scripts / "closeknit"], server)
