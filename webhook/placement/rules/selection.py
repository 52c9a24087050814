"""nodeSelector and required node affinity."""

from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import NodeRules

NOT_SELECTED = "do not match its node selector or affinity"


def why_not(rules: NodeRules, node: NodeInfo) -> str | None:
    if any(node.labels.get(key) != value for key, value in rules.selector):
        return NOT_SELECTED
    if rules.affinity and not rules.affinity.matches(node.name, node.labels):
        return NOT_SELECTED
    return None
