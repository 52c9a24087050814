"""Finds the installed closeknit and its settings, so that a view agrees with the extender."""

from webhook.inputs.delay_table import parse_delay_table
from webhook.inspection import installation
from webhook.inspection.installation import ConfigMap, Installation, OwnPod
from webhook.inspection.reader import Reader
from webhook.model import keys
from webhook.model.delay_table import DelayTable
from webhook.model.objects import WebhookConfiguration
from webhook.model.refusal import Refusal
from webhook.model.resources import amounts_of
from webhook.scheduling.settings import Settings


def read_installation(reader: Reader) -> Installation:
    """Anyone can put our labels on a pod, so other namespaces are searched only when the likely one has none."""
    configuration = reader.find("MutatingWebhookConfiguration", WebhookConfiguration, "", keys.NAME)
    services = [hook.client_config.service for hook in configuration.webhooks] if configuration else []
    named = next((service.namespace for service in services if service), None)
    namespace = named or keys.NAME
    pods = reader.peek("Pod", OwnPod, namespace, keys.OWN_PODS)
    if not pods and not named and (anywhere := reader.peek("Pod", OwnPod, "", keys.OWN_PODS)):
        namespace = min(anywhere, key=lambda pod: pod.metadata.created).metadata.namespace
        pods = [pod for pod in anywhere if pod.metadata.namespace == namespace]
    return Installation(namespace, None if pods is None else tuple(pods))


def read_settings(reader: Reader, installed: Installation, levels: tuple[str, ...], delays: DelayTable) -> Settings:
    """`levels` and `delays`, where given, override the extender's own."""
    if installed.pods is None and not (levels and delays):
        reader.note(
            f"you may not read closeknit's settings in namespace {installed.namespace}: "
            "if it runs with --levels or --delays, pass the same here"
        )
    extender = installed.server("extender")
    caps = (part.partition("=") for part in extender.value("--backup-cap").split(",") if part.strip())
    return Settings(
        namespace=installed.namespace,
        levels=levels or tuple(dict.fromkeys(extender.value("--levels").replace(",", " ").split())),
        delays=delays or (_declared_delays(reader, installed.namespace) if extender.value("--delays") else {}),
        cloud_only=extender.is_on("--cloud-only"),
        backup_cap=amounts_of({resource.strip(): amount for resource, _, amount in caps}),
        moves=extender.is_on("--allow-moves"),
    )


def _declared_delays(reader: Reader, namespace: str) -> DelayTable:
    found = reader.find("ConfigMap", ConfigMap, namespace, installation.DELAYS_MAP)
    where = f"ConfigMap {namespace}/{installation.DELAYS_MAP}"
    if found is None:
        reader.note(f"the extender has a table of delays, but {where} cannot be read: pass --delays")
        return {}
    try:
        return parse_delay_table(found.data.get(installation.DELAYS_KEY, "").removeprefix("\ufeff"))
    except Refusal as refusal:
        reader.note(f"{where} is not valid: {refusal}")
        return {}
