"""The search's substitutes for a clock and for chance. Both repeat exactly, so a question always gets one answer."""

from collections.abc import Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
# Knuth's 64-bit linear congruential generator.
_MULTIPLIER, _INCREMENT, _MASK = 6364136223846793005, 1442695040888963407, (1 << 64) - 1


class Effort:
    """A budget of steps, each about the work of pricing one node for one pod, and a seeded random generator."""

    def __init__(self, steps: int = 0, seed: int = 0) -> None:
        self.left = steps
        self._state = seed & _MASK

    def below(self, limit: int) -> int:
        self._state = (self._state * _MULTIPLIER + _INCREMENT) & _MASK
        return self._state * limit >> 64

    def pick(self, items: Sequence[_Item]) -> _Item:
        return items[self.below(len(items))]
