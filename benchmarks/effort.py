"""How much a benchmark runs."""

from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Effort(NamedTuple):
    rounds: int
    is_quick: bool

    def sizes(self, *sizes: T) -> tuple[T, ...]:
        """Given from the smallest, which is the only one of a quick run."""
        return sizes[:1] if self.is_quick else sizes
