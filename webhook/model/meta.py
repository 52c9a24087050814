"""What all Kubernetes objects share, and how JSON becomes a typed struct."""

import math
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from webhook.model.refusal import Refusal

Json = dict[str, Any]
T = TypeVar("T")


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """A subset of an API type. Fields that are not declared are skipped unread."""


class OwnerReference(Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Wire, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def created(self) -> float:
        """An object that is not stored yet is newer than any that is."""
        return self.creation_timestamp.timestamp() if self.creation_timestamp else math.inf


class Object(Wire, frozen=True):
    metadata: Meta = Meta()

    def slim(self) -> Self:
        """Without annotations, which can hold a whole copy of the object."""
        return replace(self, metadata=replace(self.metadata, annotations={}))


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None

    def says_same_as(self, other: "Condition | None") -> bool:
        said = self.status, self.reason, self.message
        return other is not None and said == (other.status, other.reason, other.message)


def typed(raw: object, kind: type[T]) -> T:
    """Reads parsed JSON or YAML in which, as for the API server, null means absent."""
    try:
        with suppress(msgspec.ValidationError):  # the API server's output seldom has nulls, so skip the slow copy
            return msgspec.convert(raw, kind)
        return msgspec.convert(_without_nulls(raw), kind)
    except msgspec.ValidationError as error:
        raise Refusal(str(error).replace("`$.", "`")) from error
    except RecursionError:
        raise Refusal("the object is nested too deeply") from None


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
