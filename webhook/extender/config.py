"""The KubeSchedulerConfiguration that attaches the extender."""

from webhook.model import keys
from webhook.model.meta import Json

# One point of ours (weight x 10) then outweighs the default plugins' 1200, part of which goes to spreading pods.
_WEIGHT = 125


def second_scheduler(url: str, tls: Json | None, namespace: str) -> Json:
    """For a scheduler of closeknit's own. Every pod that it places goes to the extender."""
    election = {"leaderElect": True, "resourceName": "closeknit-scheduler", "resourceNamespace": namespace}
    return _configuration([_profile()], _extender(url, tls)) | {
        "leaderElection": election,
        "clientConnection": {"qps": 500, "burst": 1000},
    }


def default_scheduler(url: str, tls: Json | None, kubeconfig: str) -> Json:
    """For the cluster's own scheduler. Extenders serve all profiles, so the webhook's marker picks its pods."""
    extender = _extender(url, tls) | {"managedResources": [{"name": keys.MARKER_RESOURCE}]}
    profiles = [{"schedulerName": "default-scheduler"}, _profile()]
    return _configuration(profiles, extender) | {"clientConnection": {"kubeconfig": kubeconfig}}


def _configuration(profiles: list[Json], extender: Json) -> Json:
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": profiles,
        "extenders": [extender],
    }


def _profile() -> Json:
    """Sampling could hide the very nodes that a plan needs."""
    return {
        "schedulerName": keys.SCHEDULER,
        "percentageOfNodesToScore": 100,
        "pluginConfig": [{"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}}],
    }


def _extender(url: str, tls: Json | None) -> Json:
    return {
        "urlPrefix": url,
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "preemptVerb": "preempt",
        "weight": _WEIGHT,
        "nodeCacheCapable": True,
        "ignorable": False,  # an ignored error would pass every node, hard rules or not
        "httpTimeout": "5s",
    } | ({"enableHTTPS": True, "tlsConfig": tls} if tls else {})
