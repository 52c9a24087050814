"""Limits on a pod's scheduling rules. Each rule is checked against every node, while other tenants' pods wait."""

from collections.abc import Iterable

from webhook.model.pods import PodSpec, PodTerm
from webhook.model.refusal import Refusal
from webhook.model.selectors import Requirement

MAX_REQUIREMENTS = 256
MAX_VALUES = 5000  # enough to name every node of the largest cluster
MAX_TOLERATIONS = 256
MAX_HOST_PORTS = 1024


def check_limits(spec: PodSpec) -> None:
    """Raises Refusal."""
    affinity = spec.affinity
    terms = affinity.node_affinity.required.node_selector_terms if affinity.node_affinity.required else ()
    rules = [rule for term in terms for rule in (*term.match_expressions, *term.match_fields)]
    _check("its nodeSelector and required node affinity", len(spec.node_selector) + len(terms), rules)
    check_pod_terms((*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required))
    spreads = spec.hard_spreads
    selectors = [spread.label_selector for spread in spreads if spread.label_selector]
    entries = len(spreads) + sum(len(selector.match_labels) for selector in selectors)
    _check("its topology spread constraints", entries, (rule for each in selectors for rule in each.match_expressions))
    # The API server adds two to a pod, which must not take a template that was accepted over the limit.
    added = {each.key for each in spec.tolerations[-2:] if each.key.startswith("node.kubernetes.io/")}
    if (tolerations := len(spec.tolerations) - len(added)) > MAX_TOLERATIONS:
        raise Refusal(f"the pod has {tolerations} tolerations; closeknit takes at most {MAX_TOLERATIONS}")
    if len(ports := spec.host_ports) > MAX_HOST_PORTS:
        raise Refusal(
            f"the pod has {len(ports)} host ports; closeknit takes at most {MAX_HOST_PORTS}: "
            "use hostNetwork, and declare only the first port of each range"
        )


def check_pod_terms(terms: tuple[PodTerm, ...]) -> None:
    selectors = [each for term in terms for each in (term.label_selector, term.namespace_selector) if each]
    labels = sum(len(selector.match_labels) for selector in selectors)
    rules = [rule for selector in selectors for rule in selector.match_expressions]
    namespaces = sum(len(term.namespaces) for term in terms)
    _check("its required pod affinity and anti-affinity", len(terms) + labels, rules, namespaces)


def _check(what: str, entries: int, rules: Iterable[Requirement], values: int = 0) -> None:
    for rule in rules:
        entries, values = entries + 1, values + len(rule.values)
    if entries > MAX_REQUIREMENTS:
        raise Refusal(
            f"the pod has {entries} terms and requirements in {what}; closeknit takes at most {MAX_REQUIREMENTS}: "
            "list several values in one requirement"
        )
    if values > MAX_VALUES:
        raise Refusal(f"the pod has {values} values in {what}; closeknit takes at most {MAX_VALUES}")
