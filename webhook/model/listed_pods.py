"""A pod with the parts of its status that people read and placement does not."""

from datetime import datetime

from webhook.model.meta import Wire
from webhook.model.pods import ContainerState, ContainerStatus, Pod, PodStatus, Present


class _Waiting(Wire, frozen=True):
    reason: str = ""


class _State(ContainerState, frozen=True):
    waiting: _Waiting | None = None
    running: Present | None = None


class ListedContainer(ContainerStatus, frozen=True):
    state: _State = _State()
    last_state: _State = _State()
    ready: bool = False
    started: bool = False

    @property
    def restarted(self) -> datetime | None:
        return self.last_state.terminated.finished_at if self.last_state.terminated else None


class _Status(PodStatus, frozen=True):
    container_statuses: tuple[ListedContainer, ...] = ()
    init_container_statuses: tuple[ListedContainer, ...] = ()


class ListedPod(Pod, frozen=True):
    status: _Status = _Status()

    def holds(self, kind: str) -> bool:
        return (condition := self.condition(kind)) is not None and condition.status == "True"

    @property
    def ready(self) -> bool:
        return self.holds("Ready") and self.metadata.deletion_timestamp is None
