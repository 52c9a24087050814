"""Directories that are slow to make, kept between runs under a digest of what they are made from."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from sandbox.paths import STATE

CACHE = STATE / "real"

# Of each kind: enough to go back and forth between a few versions.
_KEPT = 4


def cached(kind: str, inputs: Iterable[str | bytes], fill: Callable[[Path], object]) -> Path:
    """The directory for these inputs. If there is none, `fill` is given an empty one."""
    digest = hashlib.sha256()
    for part in inputs:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    shelf = CACHE / kind
    shelf.mkdir(parents=True, exist_ok=True)
    entry = shelf / digest.hexdigest()[:16]
    with (CACHE / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            draft = shelf / "draft"
            shutil.rmtree(draft, ignore_errors=True)  # the remains of an interrupted run
            draft.mkdir()
            fill(draft)
            draft.rename(entry)
        entry.touch()
        for unused in sorted(shelf.iterdir(), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
            shutil.rmtree(unused)
    return entry.resolve()
