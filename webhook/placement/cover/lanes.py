"""Several resources in one integer, so that the search adds and compares them all in a single operation.

Each resource has a lane of bits, wide enough for all the requests together, with a spare top bit that shows whether a
subtraction borrowed. Lanes hold weighted amounts, so their sum is a cost. Nothing is rounded: a fit is exact.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from webhook.model.resources import Resources, total

# A typical request outweighs a pod slot at least this much, so slots only break ties.
_PRECISION = 1 << 16


class Lanes:
    """Each resource is weighed by its mean request among the pods that ask for it."""

    def __init__(self, requests: Sequence[Resources]) -> None:
        self._totals = {resource: units for resource, units in sorted(total(requests).items()) if units > 0}
        askers = Counter(resource for request in requests for resource, units in request.items() if units)
        scale = _PRECISION * max((units // askers[name] for name, units in self._totals.items()), default=1)
        weights = {name: 1 if name == "pods" else scale * askers[name] // units for name, units in self._totals.items()}
        self._top = max(1, sum(weights[name] * units for name, units in self._totals.items())).bit_length()
        width = self._top + 1
        self._units = {name: weights[name] << (width * lane) for lane, name in enumerate(weights)}
        self._spare_bits = sum(1 << (width * lane + self._top) for lane in range(len(weights)))
        self._all_ones = (1 << width) - 1

    def request(self, request: Resources) -> int:
        return sum([self._units[resource] * units for resource, units in request.items() if units])

    def capacity(self, capacity: Resources) -> int:
        """A resource that is not named has no capacity."""
        return self.request({name: max(0, min(capacity.get(name, 0), most)) for name, most in self._totals.items()})

    def cap(self, cap: Resources) -> int:
        """A resource that is not named has no limit."""
        return self.capacity({**self._totals, **cap})

    def fits(self, amount: int, limit: int) -> bool:
        return ((limit | self._spare_bits) - amount) & self._spare_bits == self._spare_bits

    def reaches(self, amount: int, peak: int) -> bool:
        """Whether the amount is as large as the peak in some lane that the peak uses."""
        ones = self._spare_bits >> self._top
        return not self.fits(amount, self.excess(peak, ones))

    def excess(self, amount: int, limit: int) -> int:
        """In each lane, by how much the amount is over the limit, or 0."""
        difference = (amount | self._spare_bits) - limit
        unborrowed = difference & self._spare_bits
        return difference & (unborrowed - (unborrowed >> self._top))

    def largest(self, amounts: Iterable[int]) -> int:
        result, spare_bits = 0, self._spare_bits
        for amount in amounts:
            if ((result | spare_bits) - amount) & spare_bits != spare_bits:
                result += self.excess(amount, result)
        return result

    def cost(self, amount: int) -> int:
        """The sum of the lanes, found by a remainder, as the sum of a number's digits is found modulo 9."""
        return amount % self._all_ones
