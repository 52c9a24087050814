"""An installed closeknit: its namespace, its pods, and the settings that its chart publishes."""

from typing import NamedTuple

import msgspec

from webhook.inputs.delay_table import parse_delay_table
from webhook.inspection.reader import Reader
from webhook.model import keys
from webhook.model.intent import DEFAULT_FAILOVER_AFTER
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import Object
from webhook.model.objects import WebhookConfiguration
from webhook.model.refusal import Refusal
from webhook.model.resources import parse_amounts
from webhook.scheduling.settings import Settings

SETTINGS_MAP = "closeknit-settings"
_OWN_PODS = {"labelSelector": keys.OWN_PODS}


class _Published(msgspec.Struct, rename="kebab"):
    """What the command line reads of the ConfigMap. Each key but the table's is the name of a server's flag."""

    cluster_domain: str | None = None
    scheduler_alias: str = ""
    no_scheduler: bool = False
    failover_after: int = DEFAULT_FAILOVER_AFTER
    levels: str = ""
    cloud_only: bool = False
    backup_cap: str = ""
    allow_moves: bool = False
    no_preemption: bool = False
    give_back_after: float = Settings.give_back_after
    dedicated_scheduler: bool = False
    device_policy: bool = False
    delays: str = msgspec.field(default="", name="delays.csv")


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Installation(NamedTuple):
    namespace: str = keys.NAME
    pods: tuple[ListedPod, ...] | None = None  # None if the user may not list them
    cluster_domain: str | None = None  # None if the webhook's settings are unknown
    aliases: tuple[str, ...] = ()
    has_scheduler: bool = True
    failover_after: int = DEFAULT_FAILOVER_AFTER

    def running(self, server: str) -> list[ListedPod]:
        return [pod for pod in self.pods or () if any(each.name == server for each in pod.spec.containers)]

    @property
    def skipped(self) -> tuple[str, str]:
        """The namespaces whose pods are not given to the webhook."""
        return self.namespace, "kube-system"


def read_installation(reader: Reader) -> tuple[Installation, Settings]:
    """Settings that cannot be read take their defaults, and the reader gets a note that says why."""
    found = _locate(reader)
    config = reader.find("ConfigMap", ConfigMap, found.namespace, SETTINGS_MAP)
    where = f"ConfigMap {found.namespace}/{SETTINGS_MAP}"
    defaults = "so closeknit's default settings are assumed"
    if config:
        try:
            return _with_settings(found, config.data)
        except (Refusal, msgspec.ValidationError) as error:
            reader.note(f"{where} is not valid, {defaults}: {error}")
    elif "ConfigMap" in reader.unread:
        reader.note(f"you may not read {where}, {defaults}: ask for the Role {SETTINGS_MAP}-reader in that namespace")
    elif found.pods:
        reader.note(f"there is no {where}, {defaults}: upgrade the chart, or pass flags such as --levels and --delays")
    return found, Settings(namespace=found.namespace)


def _locate(reader: Reader) -> Installation:
    """Anyone can put closeknit's labels on a pod, so other namespaces are searched only if the likely one has none."""
    configuration = reader.find("MutatingWebhookConfiguration", WebhookConfiguration, "", keys.NAME)
    named = configuration.namespace if configuration else None
    namespace = named or keys.NAME
    pods = reader.peek("Pod", ListedPod, namespace, _OWN_PODS)
    if not pods and not named and (anywhere := reader.peek("Pod", ListedPod, "", _OWN_PODS)):
        namespace = min(anywhere, key=lambda pod: pod.metadata.created).metadata.namespace
        pods = [pod for pod in anywhere if pod.metadata.namespace == namespace]
    return Installation(namespace, None if pods is None else tuple(pods))


def _with_settings(found: Installation, data: dict[str, str]) -> tuple[Installation, Settings]:
    published = msgspec.convert(data, _Published, strict=False)
    installation = found._replace(
        cluster_domain=published.cluster_domain,
        aliases=tuple(published.scheduler_alias.split()),
        has_scheduler=not published.no_scheduler,
        failover_after=published.failover_after,
    )
    return installation, Settings(
        namespace=found.namespace,
        levels=tuple(published.levels.replace(",", " ").split()),
        delays=parse_delay_table(published.delays.removeprefix("\ufeff")) if published.delays else {},
        give_back_after=published.give_back_after,
        cloud_only=published.cloud_only,
        backup_cap=parse_amounts(published.backup_cap),
        moves=published.allow_moves,
        no_preemption=published.no_preemption,
        dedicated=published.dedicated_scheduler,
        device_policy=published.device_policy,
    )
