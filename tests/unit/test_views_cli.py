import json
import os
import pty
import re
import shlex
import socket
import sys
from pathlib import Path

import click
import pytest

from sandbox import commands
from sandbox.paths import REPOSITORY
from tests.views_support import run
from webhook.cli import completion, output
from webhook.cli.main import main
from webhook.views.delays import BoundPod, BoundView, Pair
from webhook.views.doctor.findings import Finding
from webhook.views.jobs.listing import JobView, RoleView
from webhook.views.jobs.tasks import TaskView
from webhook.views.obstacles import Holder
from webhook.views.pod_rows import PodRow
from webhook.views.queue import QueuedJob
from webhook.views.serving import Port, Serving
from webhook.views.topology import Domain
from webhook.views.words import age, amount, figure, natural

VIEWS = ("jobs", "queue", "serving", "topology", "delays", "map", "doctor")


@pytest.fixture
def unreachable(tmp_path):
    """A kubeconfig that names a port which we hold, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{held.getsockname()[1]}"}}],
            "users": [],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        yield tmp_path / "config"


def test_help_loads_no_heavy_library():
    code = "import sys; from webhook.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = commands.run([sys.executable, "-c", code]).stdout.split()
    assert "doctor" in loaded
    assert not {"kubernetes", "urllib3", "flask", "gunicorn", "cryptography", "rich", "numpy"} & set(loaded)


@pytest.mark.parametrize("view", VIEWS)
def test_the_examples_in_help_parse(view):
    examples = re.findall(rf"^ +closeknit {view}\b([^>\n]*)", run(view, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        main.get_command(click.Context(main), view).make_context(view, shlex.split(example))


@pytest.mark.parametrize("view", VIEWS)
def test_an_unreachable_cluster_gives_one_line(view, unreachable):
    result = run(view, "--kubeconfig", unreachable, status=2)
    assert result.stdout == ""
    assert re.fullmatch(r"Error: cannot reach https://127\.0\.0\.1:[0-9]+: .*refused.*\n", result.stderr)


@pytest.mark.parametrize(
    "words", ["-n jobs jobs", "-A -o json jobs", "--namespace=ml jobs -o=YAML", "jobs -nml -owide"]
)
def test_flags_may_be_written_as_for_kubectl(words, unreachable):
    assert "cannot reach" in run(*words.split(), "--kubeconfig", unreachable, status=2).stderr


@pytest.mark.parametrize("words", [*VIEWS, "explain p", "explain pod p", "explain job.batch/j"])
def test_every_view_takes_all_namespaces(words, unreachable):
    assert "cannot reach" in run(*words.split(), "-A", "--kubeconfig", unreachable, status=2).stderr


@pytest.mark.parametrize(("words", "meant"), [("job", "jobs"), ("get jobs -A", "jobs"), ("version", "--version")])
def test_a_near_miss_of_a_command_names_it(words, meant):
    assert run(*words.split(), status=2).stderr.endswith(f"did you mean {meant}?\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["jobs", "-n", ".."], "is not a namespace's name"),
        (["jobs", "--context", "absent"], "absent"),
        (["explain", "ml/trainer-0"], "a namespace goes after -n"),
        (["serving", "--type", "torch"], "expected tf, trt"),
    ],
)
def test_bad_input_gives_one_line(words, cause, unreachable):
    (line,) = run(*words, "--kubeconfig", unreachable, status=2).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["do"], ["doctor", ":4"]),
        (["serving", "--type", "tr"], ["trt", "triton", ":4"]),
        (["delays", "-o", "c"], ["csv", ":4"]),
        (["delays", "--delays", ""], [":0"]),
        (["jobs", "--kubeconfig", "UNREACHABLE", ""], [":4"]),
    ],
)
def test_kubectl_is_told_how_to_complete(words, expected, unreachable, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", *(str(unreachable) if word == "UNREACHABLE" else word for word in words)])
    completion.for_kubectl()
    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == expected


def test_bash_completes_with_the_printed_script():
    typed = 'COMP_WORDS=(closeknit top); COMP_CWORD=1; _closeknit_completion closeknit; echo "${COMPREPLY[@]}"'
    script = run("completion", "bash").stdout + typed
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert commands.run(["bash", "-c", script], env=os.environ | {"PATH": path}).stdout == "topology\n"


def test_a_table_is_aligned_and_its_text_cannot_steer_the_terminal(capsys):
    output.table(["A", "B"], [["模型", output.Styled("x", "red")], ["a\x1b[2J\n", None]])
    assert capsys.readouterr().out.splitlines() == ["A            B", "模型         x", "a\\x1b[2J\\n   <none>"]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_only_a_terminal_that_wants_colour_gets_it(variables, coloured):
    ours, theirs = pty.openpty()
    code = "from webhook.cli.output import *; line(Styled('x', 'red'))"
    commands.run([sys.executable, "-c", code], stdout=theirs, env={"TERM": "xterm"} | variables)
    assert (b"\x1b[" in os.read(ours, 100)) == coloured
    os.close(ours)
    os.close(theirs)


def test_figures_are_short():
    seconds = (-3, 119, 120, 135, 600, 10860, 30000, 176400, 700000, 64000000)
    assert " ".join(map(age, seconds)) == "0s 119s 2m 2m15s 10m 3h1m 8h 2d1h 8d 2y10d"
    assert " ".join(map(figure, (0, 0.001, 0.1234, 99.96, 1234.5))) == "0 0.001 0.123 100 1234"
    assert [amount("cpu", 1250), amount("memory", 3 * 2**29), amount("nvidia.com/gpu", 2**20)] == [
        "1.25",
        "1.5Gi",
        "1048576",
    ]
    assert sorted(["n10", "n2", "7", "n"], key=natural) == ["7", "n", "n2", "n10"]


def test_the_json_fields_are_those_that_the_manual_makes_public():
    rows = (REPOSITORY / "docs" / "cli.md").read_text().partition("## JSON fields")[2].splitlines()
    listed = [re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", row.split("|")[3])) for row in rows if row.startswith("| ")]
    printed = [JobView, RoleView, TaskView, Serving, Port, PodRow, Domain, Pair, BoundPod, BoundView, Finding]
    for view in (*printed, QueuedJob, Holder):
        assert list(view.__struct_encode_fields__) in listed
