"""Where the certificates are kept and announced. In a cluster: one Secret, and the webhooks' caBundle fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Stored:
    data: Mapping[str, bytes] = field(repr=False)
    version: str


class Store(Protocol):
    def load(self) -> Stored | None:
        """Read the Secret as it is now, never from a cache. None if there is no Secret."""

    def save(self, data: Mapping[str, bytes], version: str | None) -> bool:
        """Replace the data of that version, or create the Secret if it is None. False if another writer came first."""

    def publish(self, bundle: bytes) -> None:
        """Make every caBundle equal to `bundle`, or raise. Called on every refresh, so write only on a difference."""
