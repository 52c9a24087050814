"""Applies the passing of time to the ledger's parts."""

from webhook.scheduling import timers
from webhook.scheduling.group import Group, Means
from webhook.scheduling.hearsay import Hearsay
from webhook.scheduling.observer import Observer
from webhook.scheduling.orders import is_bound_by_us
from webhook.scheduling.upkeep import Upkeep
from webhook.scheduling.waitlist import Waitlist

_TICK_SECONDS = 0.2


class Clockwork:
    def __init__(self, waitlist: Waitlist, upkeep: Upkeep, observer: Observer, hearsay: Hearsay) -> None:
        self._waitlist = waitlist
        self._site = waitlist.site
        self._upkeep = upkeep
        self._observer = observer
        self._hearsay = hearsay
        self._ticked_at = float("-inf")

    def run(self, now: float) -> None:
        """A takeover leaves room open to others, so it moves on at once. The rest waits for a tick."""
        is_tick = now >= self._ticked_at + _TICK_SECONDS
        for group in list(self._waitlist.active):
            if group.takeover:
                self._advance_takeover(group, now)
            if is_tick:
                self._run_timers(group, now)
        if is_tick:
            self.expire(now)

    def stand_by(self, now: float) -> None:
        """A standby decides nothing, but what it keeps must run out as it does on the active extender."""
        if now >= self._ticked_at + _TICK_SECONDS:
            self.expire(now)

    def _advance_takeover(self, group: Group, now: float) -> None:
        self._waitlist.check_takeover(group, now)
        if timers.clear_takeover(group, self._site, now):
            self._waitlist.changed.add(group)
        for hold in group.open_holds if is_bound_by_us(self._site, group, now) and group.may_bind else ():
            reach = self._site.reach(hold.pod)
            if self._site.is_up(hold.node) and (reach is None or hold.node in reach):
                hold.released_at = now
            else:
                group.broken = True
                self._waitlist.touch(group, now)

    def _run_timers(self, group: Group, now: float) -> None:
        looked = group.look_again is not None and now >= group.look_again
        if timers.expire_holds(group, self._waitlist.holds, now) or timers.expire_refusal(group, now) or looked:
            group.look_again = None
            self._waitlist.touch(group, now)
        timers.give_back(group, self._site.settings.give_back_after, now)
        if timers.retry(group, now) | timers.show_wait(group, now):
            self._waitlist.changed.add(group)

    def expire(self, now: float) -> None:
        self._ticked_at = now
        waitlist = self._waitlist
        takeovers = (group.takeover for group in waitlist.active if group.takeover)
        moving = {victim.uid for taking in takeovers if taking.means is Means.HANDOVER for victim in taking.victims}
        self._upkeep.stale |= bool(waitlist.spots.open) or self._upkeep.has_open_record
        waitlist.spots.expire(now, moving)
        self._site.note_stuck(now)
        waitlist.vacancies.expire(now)
        for group in waitlist.claims.expire(now):
            waitlist.touch(group, now)
        if self._site.readings.expire(now):
            self._observer.readings_changed(now)
        self._hearsay.expire(now)
