"""What /mutate and /validate are given besides the review: the settings, and a way to read a job's workloads."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from webhook.model.intent import DEFAULT_FAILOVER_AFTER
from webhook.model.workloads import JobKey, Ref, Workload


class JobSource(Protocol):
    def confirmed(self, job: JobKey, first: Iterable[Ref] = ()) -> Sequence[Workload]: ...

    def recent(self, job: JobKey, first: Iterable[Ref] = ()) -> Sequence[Workload]: ...

    def expect(self, job: JobKey, ref: Ref) -> None: ...


@dataclass(frozen=True)
class AdmissionSettings:
    cluster_domain: str = ""
    aliases: Collection[str] = ()
    failover_after: int = DEFAULT_FAILOVER_AFTER
    has_scheduler: bool = True
