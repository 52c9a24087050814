"""What `doctor` reads beyond the cluster's state. It never reads the Secret, which holds private keys."""

from dataclasses import dataclass
from datetime import datetime

from webhook.cluster import kinds
from webhook.cluster.client import ApiError, Client
from webhook.inspection.feature_gates import FeatureGates, read_feature_gates
from webhook.inspection.installation import Installation
from webhook.inspection.reader import Reader
from webhook.model import keys
from webhook.model.meta import Object, Wire
from webhook.model.objects import WebhookConfiguration
from webhook.model.selectors import LabelSelector

MUTATING, VALIDATING = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"

# This pod has no container, so it can never be stored. The webhook refuses it before a quota or a policy sees it.
_PROBE = {"metadata": {"name": "closeknit-doctor"}, "spec": {"schedulerName": keys.SCHEDULER, "containers": []}}


class _LeaseSpec(Wire, frozen=True):
    renew_time: datetime | None = None


class _Lease(Object, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()


class _Hook(Wire, frozen=True):
    namespace_selector: LabelSelector = LabelSelector()


class _Scope(Object, frozen=True):
    webhooks: tuple[_Hook, ...] = ()


@dataclass(frozen=True)
class Checkup:
    mutating: WebhookConfiguration | None = None
    validating: WebhookConfiguration | None = None
    answer: tuple[int, str] = (0, "")  # the API server's status and message for a dry run of an opted-in pod
    lease_renewed: float | None = None
    missing_classes: tuple[str, ...] = ()
    feature_gates: FeatureGates | None = None
    # The namespaces that the admin's selector leaves out. None if the user may not see which.
    left_out: frozenset[str] | None = frozenset()
    probed: str = "default"  # the namespace of the dry run
    unread: frozenset[str] = frozenset()


def read_checkup(client: Client, installed: Installation) -> Checkup:
    reader = Reader(client)
    lease = reader.find("Lease", _Lease, installed.namespace, keys.LEASE)
    if lease is None and not installed.running("extender"):  # an extender run by hand uses its context's namespace
        lease = Reader(client).find("Lease", _Lease, client.namespace, keys.LEASE)
    classes = (keys.GUARD_CLASS, keys.PLACEHOLDER_CLASS, keys.STAND_IN_CLASS)
    missing = tuple(name for name in classes if not reader.find("PriorityClass", Object, "", name))
    selected, left_out = _namespaces(Reader(client), installed)
    candidates = (client.namespace, "default", *selected)
    probed = next((name for name in candidates if name not in (*installed.skipped, *(left_out or ()))), "default")
    return Checkup(
        mutating=reader.find(MUTATING, WebhookConfiguration, "", keys.NAME),
        validating=reader.find(VALIDATING, WebhookConfiguration, "", keys.NAME),
        answer=_dry_run(client, probed),
        lease_renewed=lease.spec.renew_time.timestamp() if lease and lease.spec.renew_time else None,
        missing_classes=() if "PriorityClass" in reader.unread else missing,
        feature_gates=read_feature_gates(client, installed.namespace),
        left_out=left_out,
        probed=probed,
        unread=frozenset(reader.unread),
    )


def _namespaces(reader: Reader, installed: Installation) -> tuple[list[str], frozenset[str] | None]:
    """Those that the admin's selector selects, and those that it leaves out. Both are empty if there is none."""
    scope = reader.find(MUTATING, _Scope, "", keys.NAME)
    if scope is None or not scope.webhooks:
        return [], None if reader.unread else frozenset()
    selector = scope.webhooks[0].namespace_selector
    if not selector.match_labels and len(selector.match_expressions) <= 1:  # the chart's own rule
        return [], frozenset()
    if (found := reader.peek("Namespace", Object)) is None:
        return [], None
    others = [each.metadata for each in found if each.metadata.name not in installed.skipped]
    selected = [meta.name for meta in others if selector.matches(meta.labels) and not meta.deletion_timestamp]
    return selected, frozenset(meta.name for meta in others if not selector.matches(meta.labels))


def _dry_run(client: Client, namespace: str) -> tuple[int, str]:
    """Only the API server can tell whether it reaches the webhook and trusts its certificate."""
    try:
        client.create(kinds.path("Pod", namespace), _PROBE, dry_run=True)
    except ApiError as error:
        return error.status, " ".join(str(error).split())
    return 201, "it was admitted"
