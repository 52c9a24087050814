"""Find any placement in a scope for pods that differ: first fit, else the exact walk, else moves, else fuller hosts."""

from webhook.placement.packing.bounds import each_demand_fits, resources_suffice
from webhook.placement.packing.counting import Counting
from webhook.placement.packing.filling import fill_hosts
from webhook.placement.packing.job import Budget, Job, Placement, Scope, TooLargeError
from webhook.placement.packing.layout import Layout

ROUNDS = 6


class Fitter:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._countings: dict[tuple[int, ...], Counting] = {}

    def counting(self, scope: Scope) -> Counting:
        indexes = tuple(scope.usable)
        if indexes not in self._countings:
            self._countings[indexes] = Counting(self.job, list(indexes))
        return self._countings[indexes]

    def fit(self, scope: Scope, budget: Budget) -> Placement | None:
        """Prefers the scope's first hosts. First fit is tried even when the budget is spent."""
        job = self.job
        budget.spend(len(scope.names) + sum(map(len, scope.usable.values())) // 4)
        if not each_demand_fits(job, scope) or not resources_suffice(job, scope):
            return None
        order = sorted(scope.usable, key=lambda index: (-job.sizes[index], len(scope.usable[index])))
        layout = Layout(job, scope, budget)
        if self._first_failure(layout, order, shuffle=False) is None:
            return layout.placement
        try:
            return self.counting(scope).any_placement(scope, budget)
        except TooLargeError:
            with budget.share(2) as half:
                moved = self._fit_by_moves(scope, order, half)
            return moved or fill_hosts(job, scope, budget)

    def _fit_by_moves(self, scope: Scope, order: list[int], budget: Budget) -> Placement | None:
        """A demand that fails goes first in the next round, so the hard ones rise to the front."""
        for _ in range(ROUNDS):
            layout = Layout(self.job, scope, budget)
            failed = self._first_failure(layout, order, shuffle=True)
            if failed is None:
                return layout.placement
            if failed == order[0] or budget.is_spent:
                break
            order = [failed, *(index for index in order if index != failed)]
        return None

    def _first_failure(self, layout: Layout, order: list[int], *, shuffle: bool) -> int | None:
        demands = self.job.demands
        return next((index for index in order if not layout.place(index, demands[index].count, shuffle=shuffle)), None)
