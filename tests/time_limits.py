"""A pytest plugin that gives the set-up, the call and the tear-down of each test a time limit.

Each phase has a clock of its own, so the fixtures of a test that failed or ran out of time cannot hang either.
"""

import faulthandler
import os
import signal
from contextlib import contextmanager

import pytest

_STDERR = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addini("time_limit", "Seconds for each of a test's set-up, call and tear-down", type="float")


def pytest_configure(config):
    config.addinivalue_line("markers", "time_limit(seconds): replaces the time_limit setting for this test")
    config.stash[_STDERR] = os.dup(2)  # during a test, 2 leads to pytest's capture


@contextmanager
def _limited(item):
    marker = item.get_closest_marker("time_limit")
    seconds = marker.args[0] if marker else item.config.getini("time_limit")

    def expire(*_):
        pytest.fail(f"out of time after {seconds:g} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    # Code that survives the failure ends the whole process. The sandbox's reaper then kills what it had started.
    faulthandler.dump_traceback_later(2 * seconds, exit=True, file=item.config.stash[_STDERR])
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    with _limited(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _limited(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    with _limited(item):
        return (yield)
