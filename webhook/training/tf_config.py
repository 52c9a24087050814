"""A complete job, and the TF_CONFIG of each of its tasks."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from webhook.model.roles import EVALUATOR

# Linux limits one environment string to 32 pages, counting "TF_CONFIG=" and the final NUL.
MAX_LENGTH = 32 * 4096 - len("TF_CONFIG=") - 1
# Each container has a copy of its own, and etcd stores an object of 1.5 MiB at most.
MAX_LENGTH_IN_POD = 2**20


class TaskCluster:
    def __init__(self, addresses: Mapping[str, Sequence[str]]) -> None:
        # TensorFlow segfaults on an empty role.
        self.addresses = {role: list(tasks) for role, tasks in addresses.items() if tasks}
        self.size = sum(map(len, self.addresses.values()))
        self._with_evaluator = json.dumps(self.addresses)
        # With parameter servers, a chief hangs on a listed evaluator that is not serving.
        self._without = json.dumps({role: tasks for role, tasks in self.addresses.items() if role != EVALUATOR})
        self._digests = {view: _digest(view) for view in (self._with_evaluator, self._without)}

    def count(self, role: str) -> int:
        return len(self.addresses.get(role, ()))

    @property
    def longest(self) -> int:
        return max((len(self.tf_config(role, self.count(role) - 1) or "") for role in self.addresses), default=0)

    def tf_config(self, role: str, index: int) -> str | None:
        """None for a job of one task, which TensorFlow runs better without."""
        if self.size == 1:
            return None
        return f'{{"cluster": {self._view(role)}, "task": {{"type": "{role}", "index": {index}}}}}'

    def digest(self, role: str) -> str:
        """Equal for tasks that see the same cluster."""
        return self._digests[self._view(role)]

    def _view(self, role: str) -> str:
        return self._with_evaluator if role == EVALUATOR else self._without


def _digest(view: str) -> str:
    return hashlib.sha256(view.encode()).hexdigest()[:16]
