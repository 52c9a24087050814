"""`closeknit extender`."""

import os
import socket
from pathlib import Path
from typing import Any

import click

from webhook.cli import options
from webhook.model import keys
from webhook.scheduling.settings import Settings


@click.command("extender")
@options.address("--listen", required=True, help="Plain HTTP on loopback. Elsewhere it needs the three TLS files.")
@options.address("--status-listen", help="A second address, on another port, that serves only probes and metrics.")
@options.option("--tls-cert", type=options.FILE)
@options.option("--tls-key", type=options.FILE)
@options.option("--client-ca", type=options.FILE, help="The CA of kube-scheduler's client certificate.")
@options.placement
@options.option(
    "--give-back-after",
    type=click.FloatRange(min=0),
    default=Settings.give_back_after,
    metavar="SECONDS",
    help="How long a partly bound job may lack capacity before it releases its nodes.",
)
@options.option(
    "--dedicated-scheduler",
    "dedicated",
    is_flag=True,
    help="Its kube-scheduler has no other profile. Without this, that is guessed from how soon it binds.",
)
@options.option(
    "--device-policy",
    is_flag=True,
    help="The chart's admission policy for DRA devices is installed. Without this, a guard pod closes its whole node.",
)
@options.option("--pause-image", default="registry.k8s.io/pause:3.10", help="The image of placeholder pods.")
@options.option("--lease", default=keys.LEASE, help="The Lease, in -n, that says which extender acts.")
@options.cluster
def command(
    listen: tuple[str, int],
    status_listen: tuple[str, int] | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    client_ca: Path | None,
    pause_image: str,
    lease: str,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    **placement: Any,
) -> None:
    """Serve the kube-scheduler extender: /filter, /prioritize and /preempt.

    \b
    Example:
      closeknit extender --listen 127.0.0.1:8888 --delays delays.csv
    """
    from webhook.cluster.client import Client
    from webhook.extender.process import Extender
    from webhook.server import extender, runner, tls

    address = runner.Address(*listen)
    status = runner.Address(*status_listen) if status_listen else None
    if (tls_cert is None) != (tls_key is None) or (client_ca and not tls_cert):
        raise click.UsageError("--tls-cert and --tls-key go together, and --client-ca needs them")
    if not address.is_loopback and not client_ca:
        raise click.UsageError(
            f"anyone who can call the extender can have pods evicted, so {address} needs --tls-cert, --tls-key and "
            "--client-ca. Or listen on 127.0.0.1"
        )
    if status and status.port == address.port:
        raise click.UsageError("--status-listen needs a port of its own")
    certificates = tls.from_files(tls_cert, tls_key, client_ca) if tls_cert and tls_key else None
    client = Client.connect(kubeconfig, context, namespace)
    settings = Settings(namespace=client.namespace, **placement)
    identity = f"{os.environ.get('HOSTNAME') or socket.gethostname()} {address}"
    runner.serve(
        lambda: extender.build(Extender(client, settings, lease, identity, pause_image), address, status),
        [address, status] if status else [address],
        certificates,
    )
