"""A command or a test that hangs fails, and leaves no process behind."""

import sys

import pytest

from sandbox import commands
from sandbox.errors import WaitTimeoutError
from sandbox.paths import REPOSITORY
from sandbox.waiting import wait_for
from tests.process_support import has_exited

HANGING = """
import os, pathlib, threading, pytest
from sandbox.processes import Supervisor

@pytest.fixture
def hangs_at_the_end():
    yield
    threading.Event().wait()

def test_hangs(hangs_at_the_end):
    threading.Event().wait()

def test_goes_on_hanging(tmp_path):
    child = Supervisor(tmp_path).spawn("child", ["sleep", "600"], os.environ)
    pathlib.Path("pid").write_text(str(child.pid))
    try:
        threading.Event().wait()
    finally:
        threading.Event().wait()
"""


def run_hanging(folder, test):
    (folder / "test_hanging.py").write_text(HANGING)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.time_limits", "-o", "time_limit=1", f"test_hanging.py::{test}"]
    env = {"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return commands.run(argv, cwd=folder, env=env, check=False)


def test_a_command_that_runs_out_of_time_is_killed_with_its_children():
    with pytest.raises(WaitTimeoutError, match="waited 1 s for sh -c") as expired:
        commands.run(["sh", "-c", "sleep 600 & echo $! >&2; wait"], timeout=1)

    child = int(str(expired.value).splitlines()[-1])
    assert wait_for(lambda: has_exited(child), "the command's child to go")


def test_a_command_does_not_outlive_a_caller_that_is_killed(tmp_path):
    script = f"echo $$ >{tmp_path}/pid; kill -9 $PPID; exec sleep 600 >/dev/null 2>&1"
    commands.run(
        [sys.executable, "-c", f"from sandbox import commands; commands.run(['sh', '-c', {script!r}])"], check=False
    )
    assert wait_for(lambda: has_exited(int((tmp_path / "pid").read_text())), "the command to end", 10)


def test_a_test_and_then_its_fixture_run_out_of_time(tmp_path):
    result = run_hanging(tmp_path, "test_hangs")

    assert "Failed: out of time after 1 s" in result.stdout
    assert "1 failed, 1 error" in result.stdout


def test_a_test_that_survives_its_limit_ends_the_run_and_its_processes(tmp_path):
    result = run_hanging(tmp_path, "test_goes_on_hanging")

    assert result.returncode == 1
    assert "in test_goes_on_hanging" in result.stderr
    wait_for(lambda: has_exited(int((tmp_path / "pid").read_text())), "the test's child to go")
