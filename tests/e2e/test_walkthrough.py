"""The walkthrough's commands print what the page shows, on simulated nodes like its own."""

import re
import shlex

import pytest

from sandbox import commands
from sandbox.environment import resolve_env
from sandbox.nodes import node
from sandbox.paths import REPOSITORY, SCRIPTS
from sandbox.real.layout import NODES
from tests.e2e.test_lifecycle import finish, running

PAGE = (REPOSITORY / "docs" / "walkthrough.md").read_text()
SESSION = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", PAGE, re.M)
# `doctor` describes this cluster's own settings, and a simulated pod has no log.
STEPS = [(command, output) for command, output in SESSION if not re.search("doctor|logs", command)]


@pytest.fixture
def volume(tenant):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/data"}}
    made = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": tenant.namespace}, "spec": spec}
    tenant.api.create(made)
    yield
    tenant.api.delete("PersistentVolume", tenant.namespace)


def words(text, tenant):
    """Without the pods' suffixes, ages and the restart's cause: a simulated pod may be gone before it is seen to go."""
    varying = r"(?<=resume-\d-)\w{5}|\b\d+s\b|(?<=Last restart:).*"
    return re.sub(varying, "", text.replace(tenant.namespace, "default")).split()


@pytest.mark.usefixtures("volume")
def test_each_command_prints_what_the_page_shows(tenant, here):
    tenant.cluster.add_nodes([node(name, labels, cpu="2") for name, labels in NODES.items()])
    programs = {"kubectl": tenant.cluster.programs.path("kubectl"), "closeknit": SCRIPTS / "closeknit"}
    pods = []

    for command, shown in STEPS:
        program, verb, *args = shlex.split(command)
        if verb == "wait":
            for pod in pods:
                finish(tenant, pod, "Succeeded")
        if verb == "exec":
            printed = resolve_env(pods[0], pods[0]["spec"]["containers"][0])[args[-1]]
        else:
            argv = [programs[program], *here, verb, *args]
            printed = commands.run(argv, cwd=REPOSITORY, env=tenant.cluster.environment).stdout

        assert words(printed, tenant) == words(shown, tenant), command

        if verb in ("apply", "drain"):
            pods = running(tenant, None, 2, attempt=int(verb == "drain"))

    assert pods, "the page starts a job"
