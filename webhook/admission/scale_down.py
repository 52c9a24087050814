"""Asks node autoscalers to leave alone the nodes of a job's pods and of delay-bound pods.

An autoscaler removes a node whose pods would fit elsewhere by kube-scheduler's rules. It knows nothing of a job that
would start over, or of a bound that the other nodes break.
"""

from webhook.admission.patching import Patch
from webhook.model import keys
from webhook.model.intent import Intent
from webhook.model.meta import Meta
from webhook.model.workloads import is_replaceable


def spare_from_scale_down(patch: Patch, meta: Meta, intent: Intent) -> None:
    if intent.job is None and not intent.bounds:
        return
    if meta.controller is not None and not is_replaceable(meta):
        return  # a DaemonSet's pod belongs to its node, and would keep Karpenter from removing any node at all
    given = meta.annotations
    # Whoever lets one autoscaler evict the pod has no wish to stop the other.
    if given.get(keys.SAFE_TO_EVICT) == "true" or given.get(keys.DO_NOT_DISRUPT) == "false":
        return
    for key, value in keys.NO_SCALE_DOWN.items():
        if key not in given:
            patch.set(("metadata", "annotations", key), value)
