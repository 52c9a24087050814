"""Applies the passing of time to the ledger's parts."""

from webhook.scheduling.actions import is_bound_by_us
from webhook.scheduling.event_handlers import Observer
from webhook.scheduling.failover.controller import FailoverController
from webhook.scheduling.hearsay import Hearsay
from webhook.scheduling.podgroup import timeouts as timers
from webhook.scheduling.podgroup.group import PodGroup, PreemptionKind
from webhook.scheduling.queue import Waitlist

_TICK_SECONDS = 0.2


class Clockwork:
    def __init__(self, waitlist: Waitlist, failover: FailoverController, observer: Observer, hearsay: Hearsay) -> None:
        self._waitlist = waitlist
        self._cache = waitlist.cache
        self._failover = failover
        self._observer = observer
        self._hearsay = hearsay
        self._ticked_at = float("-inf")

    def run(self, now: float) -> None:
        """A takeover leaves room open to others, so it moves on at once. The rest waits for a tick."""
        is_tick = now >= self._ticked_at + _TICK_SECONDS
        for group in list(self._waitlist.active):
            if group.preemption:
                self._advance_takeover(group, now)
            if is_tick:
                self._run_timers(group, now)
        if is_tick:
            self.expire(now)

    def stand_by(self, now: float) -> None:
        """A standby decides nothing, but what it keeps must run out as it does on the active extender."""
        if now >= self._ticked_at + _TICK_SECONDS:
            self.expire(now)

    def _advance_takeover(self, group: PodGroup, now: float) -> None:
        self._waitlist.check_takeover(group, now)
        if timers.clear_takeover(group, self._cache, now):
            self._waitlist.changed.add(group)
        for hold in group.open_holds if is_bound_by_us(self._cache, group, now) and group.may_bind else ():
            reach = self._cache.reach(hold.pod)
            if self._cache.is_up(hold.node) and (reach is None or hold.node in reach):
                hold.assumed_at = now
            else:
                group.broken = True
                self._waitlist.touch(group, now)

    def _run_timers(self, group: PodGroup, now: float) -> None:
        looked = group.look_again is not None and now >= group.look_again
        if timers.expire_holds(group, self._waitlist.holds, now) or timers.expire_refusal(group, now) or looked:
            group.look_again = None
            self._waitlist.touch(group, now)
        timers.give_back(group, self._cache.settings.give_back_after, now)
        if timers.retry(group, now) | timers.show_wait(group, now):
            self._waitlist.changed.add(group)

    def expire(self, now: float) -> None:
        self._ticked_at = now
        waitlist = self._waitlist
        takeovers = (group.preemption for group in waitlist.active if group.preemption)
        moving = {
            victim.uid for taking in takeovers if taking.means is PreemptionKind.HANDOVER for victim in taking.victims
        }
        self._failover.stale |= bool(waitlist.replacements.open) or self._failover.has_open_record
        waitlist.replacements.expire(now, moving)
        self._cache.note_stuck(now)
        waitlist.vacancies.expire(now)
        for group in waitlist.claims.expire(now):
            waitlist.touch(group, now)
        if self._cache.measurements.expire(now):
            self._observer.readings_changed(now)
        self._hearsay.expire(now)
