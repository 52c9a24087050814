"""A complete job as every framework sees it: each task's role, index, rank, host and port."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int | None  # None if the framework has no port, and the user gave none

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


class Layout:
    def __init__(self, addresses: Mapping[str, Sequence[Address]], view: Callable[["Layout", str], str]) -> None:
        """`addresses` is by role and then by index, in the order of the ranks. `view` is the framework's."""
        self.addresses = {role: tasks for role, tasks in addresses.items() if tasks}
        *first_ranks, self.size = accumulate(map(len, self.addresses.values()), initial=0)
        self._first_ranks = dict(zip(self.addresses, first_ranks, strict=True))
        self._views = {role: view(self, role) for role in self.addresses}
        self._digests = {role: hashlib.sha256(text.encode()).hexdigest()[:16] for role, text in self._views.items()}

    @property
    def leader(self) -> Address:
        """Of rank 0."""
        return next(iter(self.addresses.values()))[0]

    def count(self, role: str) -> int:
        return len(self.addresses.get(role, ()))

    def rank(self, role: str, index: int) -> int:
        return self._first_ranks[role] + index

    def view(self, role: str) -> str:
        """What the tasks of this role are told of the others."""
        return self._views[role]

    def digest(self, role: str) -> str:
        """Equal for tasks that have the same view."""
        return self._digests[role]
