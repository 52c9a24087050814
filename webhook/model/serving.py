"""Model-serving deployments, as Arena labels them."""

from collections.abc import Mapping


def serving_name(labels: Mapping[str, str]) -> str | None:
    """Arena's early charts had only `serviceName`, beside a version; by itself that label could be anyone's."""
    if name := labels.get("servingName"):
        return name
    versioned = "serviceVersion" in labels or "servingVersion" in labels or "servingType" in labels
    return labels.get("serviceName") if versioned else None
