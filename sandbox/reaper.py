"""A script that outlives the sandbox's owner just long enough to clean up after a kill -9.

It reads `+PID` and `-PID` lines as process groups start and end. When the pipe closes, for whatever reason, it
kills the groups still listed and removes the directories named as its arguments.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        else:
            groups.discard(int(line[1:]))
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    for directory in sys.argv[1:]:
        # A process may write a last file as it dies, and a real node's processes die one after another.
        deadline = time.monotonic() + 45
        while os.path.lexists(directory) and time.monotonic() < deadline:
            shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
