"""A job's `group-within` rules, as the commands show them."""

from collections.abc import Iterable

from webhook.model.intent import Intent
from webhook.views.view import View


class GroupRule(View, frozen=True):
    within: str
    size: int | None  # None if the workload implies it


def group_rules(intents: Iterable[Intent]) -> list[GroupRule]:
    rules = {(intent.group_within, intent.group_size or 0) for intent in intents if intent.group_within}
    return [GroupRule(level, size or None) for level, size in sorted(rules)]
