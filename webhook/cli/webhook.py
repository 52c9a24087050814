"""`closeknit webhook`."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from webhook.cli import options
from webhook.model.intent import DEFAULT_FAILOVER_AFTER
from webhook.model.meta import Object
from webhook.model.objects import WebhookConfiguration

if TYPE_CHECKING:
    from webhook.cluster.client import Client

_DAY = 24 * 60 * 60
_LIFETIME = click.IntRange(12, 3650 * _DAY)


@click.command("webhook")
@options.address("--listen", required=True, help="Where to serve HTTPS.")
@options.option("--tls-cert", type=options.FILE, help="With --tls-key. Without them it makes its own certificates.")
@options.option("--tls-key", type=options.FILE)
@options.cluster_domain
@options.aliases
@options.option(
    "--failover-after",
    type=click.IntRange(min=0),
    default=DEFAULT_FAILOVER_AFTER,
    metavar="SECONDS",
    help="How long a pod with a live backup, or a task with restart: job, stays on a node that is marked down.",
)
@options.option("--no-scheduler", is_flag=True, help="Route only the pods that name closeknit's scheduler.")
@options.option("--service", default="closeknit-webhook", help="The Service that its own certificate names.")
@options.option("--tls-secret", default="closeknit-webhook-tls", help="The Secret that holds its own certificates.")
@options.option("--webhook-configuration", default="closeknit", help="The configurations whose caBundle it sets.")
@options.option("--ca-lifetime", type=_LIFETIME, default=365 * _DAY, metavar="SECONDS", help="Of its own CA.")
@options.option("--cert-lifetime", type=_LIFETIME, default=30 * _DAY, metavar="SECONDS", help="Of its own certificate.")
@options.cluster
def command(
    listen: tuple[str, int],
    tls_cert: Path | None,
    tls_key: Path | None,
    cluster_domain: str,
    aliases: tuple[str, ...],
    failover_after: int,
    no_scheduler: bool,
    service: str,
    tls_secret: str,
    webhook_configuration: str,
    ca_lifetime: int,
    cert_lifetime: int,
    **cluster: str | None,
) -> None:
    """Serve the admission webhook: /mutate and /validate.

    \b
    Example:
      closeknit webhook --listen 127.0.0.1:10250 --tls-cert tls.crt --tls-key tls.key
    """
    from webhook.admission.inputs import AdmissionSettings
    from webhook.cluster.client import Client
    from webhook.server import runner, tls, webhook

    if (tls_cert is None) != (tls_key is None):
        raise click.UsageError("--tls-cert and --tls-key go together")
    if cert_lifetime > ca_lifetime:
        raise click.UsageError(f"--cert-lifetime ({cert_lifetime}) cannot be longer than --ca-lifetime ({ca_lifetime})")
    client, address = Client.connect(**cluster), runner.Address(*listen)
    if tls_cert and tls_key:
        certificates = tls.from_files(tls_cert, tls_key)
    else:
        if not cluster["namespace"]:
            client.namespace = _installed_in(client, webhook_configuration, tls_secret) or client.namespace
        lifetimes = timedelta(seconds=ca_lifetime), timedelta(seconds=cert_lifetime)
        certificates = webhook.managed_tls(client, service, tls_secret, webhook_configuration, address, *lifetimes)
    settings = AdmissionSettings(cluster_domain, aliases, failover_after, has_scheduler=not no_scheduler)
    # An API server reuses a kept connection even after this node has died, and each such call costs a whole timeout.
    runner.serve(lambda: webhook.build(client, settings), [address], certificates, keep_alive=False)


def _installed_in(client: "Client", configuration: str, secret: str) -> str | None:
    """Where an installed webhook keeps its CA. With a second CA, each would keep overwriting the other's caBundle."""
    from webhook.cluster import kinds
    from webhook.cluster.client import ApiError

    with suppress(ApiError):  # the server reports a cluster that it cannot use, and waits for it
        found = client.find(kinds.path("MutatingWebhookConfiguration", name=configuration), WebhookConfiguration)
        if found and found.namespace and client.find(kinds.path("Secret", found.namespace, secret), Object):
            return found.namespace
    return None
