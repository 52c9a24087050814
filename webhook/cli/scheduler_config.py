"""`closeknit scheduler-config`."""

from urllib.parse import urlsplit

import click
import yaml

from webhook.extender import config


@click.command("scheduler-config")
@click.option("--url", required=True, help="Where kube-scheduler reaches the extender.")
@click.option("--default-scheduler", is_flag=True, help="Add closeknit's profile to the cluster's own scheduler.")
@click.option(
    "--scheduler-kubeconfig",
    default="/etc/kubernetes/scheduler.conf",
    show_default=True,
    help="With --default-scheduler: that scheduler's kubeconfig, as its --config file overrides its flags.",
)
@click.option("-n", "--namespace", default="closeknit", show_default=True, help="Where a second scheduler's Lease is.")
@click.option("--ca-file", metavar="PATH", help="For an https URL: the extender's CA, as kube-scheduler finds it.")
@click.option("--cert-file", metavar="PATH", help="For an https URL: kube-scheduler's client certificate.")
@click.option("--key-file", metavar="PATH", help="For an https URL: its key.")
def command(
    url: str,
    default_scheduler: bool,
    scheduler_kubeconfig: str,
    namespace: str,
    ca_file: str | None,
    cert_file: str | None,
    key_file: str | None,
) -> None:
    """Print the KubeSchedulerConfiguration that attaches the extender.

    \b
    Example:
      closeknit scheduler-config --url http://127.0.0.1:8888 --default-scheduler
    """
    scheme = _scheme(url)
    files = {"caFile": ca_file, "certFile": cert_file, "keyFile": key_file}
    tls = {key: path for key, path in files.items() if path}
    if scheme == "https" and not ca_file:
        raise click.UsageError("an https URL needs --ca-file: without one, kube-scheduler silently verifies nothing")
    if (scheme == "http" and tls) or bool(cert_file) != bool(key_file):
        raise click.UsageError("the TLS files need an https URL, and --cert-file and --key-file go together")
    if default_scheduler:
        document = config.default_scheduler(url.rstrip("/"), tls, scheduler_kubeconfig)
    else:
        document = config.second_scheduler(url.rstrip("/"), tls, namespace)
    click.echo(yaml.safe_dump(document, sort_keys=False), nl=False)


def _scheme(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not set(url) & set("?# "):
            return parts.scheme
    except ValueError:
        pass
    raise click.BadParameter(f"{url!r} is not a URL such as http://127.0.0.1:8888", param_hint="--url")
