"""Taints and cordons."""

from webhook.model.objects import Taint
from webhook.model.pods import Toleration
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import NodeRules

NOT_TOLERATED = "are cordoned or have a taint that it does not tolerate"


def why_not(rules: NodeRules, node: NodeInfo) -> str | None:
    for taint in node.taints:
        if not any(tolerates(toleration, taint) for toleration in rules.tolerations):
            return NOT_TOLERATED
    return None


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
