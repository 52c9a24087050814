"""The manual's examples, on the demo's nodes."""

import re
import shlex

import pytest
import yaml

from sandbox import commands
from sandbox.nodes import demo_nodes
from sandbox.paths import REPOSITORY, SCRIPTS
from sandbox.waiting import wait_for
from tests.builders import indexed_job
from webhook.cli.main import main
from webhook.model import keys
from webhook.scheduling.waits import Reason

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
TEXT = {page: page.read_text() for page in PAGES}
BLOCKS = [block for text in TEXT.values() for block in re.findall(r"^```yaml\n(.*?)^```", text, re.M | re.S)]
WORKLOADS = [made for made in map(yaml.safe_load, BLOCKS) if "kind" in made]
COMMANDS = sorted(
    {
        re.split(r" +[#>]", line)[0]
        for text in TEXT.values()
        for line in re.findall(r"^ *(?:\$ )?(closeknit [a-z-]+(?: +[-A-Z].*)?)$", text, re.M)
    }
)


def manual(name):
    return TEXT[REPOSITORY / "docs" / name]


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda made: made["metadata"]["name"])
def test_each_workload_applies_with_no_warning_and_is_placed(tenant, workload):
    tenant.cluster.add_nodes(demo_nodes())
    spec, meta = workload["spec"], workload["spec"]["template"]["metadata"]
    roles = meta.get("annotations", {}).get(keys.ROLES, "")
    left_to_the_reader = [
        indexed_job(role, 1, job=meta["labels"][keys.JOB], role=role, roles=roles)
        for role in roles.split(",")
        if roles and role != meta["labels"][keys.ROLE]
    ]

    assert tenant.apply(workload, *left_to_the_reader).stderr == ""

    pods = spec.get("completions", spec.get("replicas", 1)) + len(left_to_the_reader)
    wait_for(lambda: len(tenant.nodes_of()) == pods, "every pod to be placed")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_understood(installed, command, tmp_path):
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    (tmp_path / "job.yaml").write_text((REPOSITORY / "examples/indexed-job.yaml").read_text())
    (tmp_path / "cluster.yaml").write_text((REPOSITORY / "examples/nodes.yaml").read_text())
    argv = [SCRIPTS / "closeknit", *shlex.split(command.replace("POD", "pod"))[1:]]

    result = commands.run(argv, cwd=tmp_path, env=installed.environment, check=False)

    # 1 is an answer: this cluster lacks the page's pods and nodes.
    assert result.returncode in ((0,) if "examples/" in command else (0, 1)), result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", TEXT[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", TEXT.get(target, ""), re.M)
        assert anchor in ("", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)), anchor


def test_the_reference_names_every_key_command_and_reason():
    for name in (*keys.USER_LABELS, *keys.USER_ANNOTATIONS, *main.list_commands(None)):
        assert f"`{name}`" in manual("reference.md")
    for reason in set(Reason) - {Reason.PlannedElsewhere}:
        assert f"`{reason.name}`" in manual("troubleshooting.md")
