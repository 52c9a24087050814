"""Runs work in forks of this process. A fork copies a simulated cluster far faster than it can be built again."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

T = TypeVar("T")

CAN_FORK = "fork" in multiprocessing.get_all_start_methods()
_MOST_AT_ONCE = 8


def each_in_a_fork(work: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
    """The answers, in order. Whatever `work` changes is gone with its process."""
    context, at_once = multiprocessing.get_context("fork"), min(os.cpu_count() or 1, _MOST_AT_ONCE)
    running: deque[tuple[BaseProcess, Connection]] = deque()
    for name in names:
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=_answer, args=(work, name, writer), name=name, daemon=True)
        process.start()
        writer.close()
        running.append((process, reader))
        if len(running) == at_once:
            yield _collect(*running.popleft())
    while running:
        yield _collect(*running.popleft())


def _answer(work: Callable[[str], object], name: str, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its children
    writer.send(work(name))


def _collect(process: BaseProcess, reader: Connection) -> Any:
    try:
        return reader.recv()
    except EOFError:
        raise ChildProcessError(f"the process that worked on {process.name} ended without an answer") from None
    finally:
        reader.close()
        process.join()
