"""What processes use of the machine, from /proc. Each counts with its group: gunicorn has two processes."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandbox.processes import Process

IDLE, OTHER = "idle", "other"


def megabytes(process: Process) -> int:
    """PSS."""
    kilobytes = 0
    for entry, group, _ in _processes():
        if group == process.pid:
            with suppress(OSError):
                kilobytes += sum(map(int, re.findall(r"^Pss: +(\d+)", (entry / "smaps_rollup").read_text(), re.M)))
    return round(kilobytes * 1024 / 1e6)


@contextmanager
def cpu_seconds(processes: Iterable[Process]) -> Iterator[dict[str, float]]:
    """Filled in at the end of the block: by the processes' names, then the rest of the machine's time."""
    names, used = {process.pid: process.name for process in processes}, dict[str, float]()
    before = _ticks(names)
    yield used
    used |= {name: (ticks - before[name]) / os.sysconf("SC_CLK_TCK") for name, ticks in _ticks(names).items()}


@contextmanager
def pinned(pids: Iterable[int], cores: set[int]) -> Iterator[None]:
    """Keeps the threads of those process groups on the cores."""
    groups, allowed = set(pids), os.sched_getaffinity(0)
    _pin(groups, cores)
    try:
        yield
    finally:
        _pin(groups, allowed)


def send_signal(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        os.killpg(process.pid, number)


def _pin(groups: set[int], cores: set[int]) -> None:
    for entry, group, _ in _processes():
        with suppress(OSError):
            for thread in (entry / "task").iterdir() if group in groups else ():
                os.sched_setaffinity(int(thread.name), cores)


def _ticks(names: dict[int, str]) -> Counter[str]:
    ticks = Counter[str]()
    for _, group, spent in _processes() if names else ():
        if group in names:
            ticks[names[group]] += spent
    machine = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    ticks[IDLE] = machine[3] + machine[4]
    ticks[OTHER] = sum(machine) - ticks.total()
    return ticks


def _processes() -> Iterator[tuple[Path, int, int]]:
    """Each one's directory, group and CPU time in ticks."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (entry / "stat").read_text().rpartition(")")[2].split()
            yield entry, int(fields[2]), int(fields[11]) + int(fields[12])
