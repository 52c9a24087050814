"""What `doctor` reads beyond the cluster's state. It never reads the Secret, which holds private keys."""

from dataclasses import dataclass, field
from datetime import datetime

from webhook.cluster import kinds
from webhook.cluster.client import ApiError, Client
from webhook.inspection.installation import Installation
from webhook.inspection.reader import Reader
from webhook.model import keys
from webhook.model.meta import Object, Wire
from webhook.model.objects import WebhookConfiguration

MUTATING, VALIDATING = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"

# This pod has no container, so it can never be stored. The webhook refuses it before a quota or a policy sees it.
_PROBE = {"metadata": {"name": "closeknit-doctor"}, "spec": {"schedulerName": keys.SCHEDULER, "containers": []}}


class _LeaseSpec(Wire, frozen=True):
    renew_time: datetime | None = None


class _Lease(Object, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()


@dataclass(frozen=True)
class Checkup:
    mutating: WebhookConfiguration | None = None
    validating: WebhookConfiguration | None = None
    answer: tuple[int, str] = (0, "")  # the API server's status and message for a dry run of an opted-in pod
    lease_renewed: float | None = None
    missing_classes: tuple[str, ...] = ()
    unread: frozenset[str] = field(default_factory=frozenset)


def read_checkup(client: Client, installed: Installation) -> Checkup:
    reader = Reader(client)
    lease = reader.find("Lease", _Lease, installed.namespace, keys.LEASE)
    if lease is None and not installed.running("extender"):  # an extender run by hand uses its context's namespace
        lease = Reader(client).find("Lease", _Lease, client.namespace, keys.LEASE)
    classes = (keys.GUARD_CLASS, keys.PLACEHOLDER_CLASS)
    missing = tuple(name for name in classes if not reader.find("PriorityClass", Object, "", name))
    return Checkup(
        mutating=reader.find(MUTATING, WebhookConfiguration, "", keys.NAME),
        validating=reader.find(VALIDATING, WebhookConfiguration, "", keys.NAME),
        answer=_dry_run(client, "default" if client.namespace in installed.skipped else client.namespace),
        lease_renewed=lease.spec.renew_time.timestamp() if lease and lease.spec.renew_time else None,
        missing_classes=() if "PriorityClass" in reader.unread else missing,
        unread=frozenset(reader.unread),
    )


def _dry_run(client: Client, namespace: str) -> tuple[int, str]:
    """Only the API server can tell whether it reaches the webhook and trusts its certificate."""
    try:
        client.create(kinds.path("Pod", namespace) + "?dryRun=All", _PROBE)
    except ApiError as error:
        return error.status, " ".join(str(error).split())
    return 201, "it was admitted"
