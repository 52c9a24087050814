"""closeknit's own flags that several commands share. Each has a CLOSEKNIT_ variable."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from webhook.inputs.files import read_delays
from webhook.model import names
from webhook.model.refusal import Refusal
from webhook.model.resources import parse_amounts

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def option(flag: str, *more: str, **settings: Any) -> Callable[[F], F]:
    """A flag that can also be set as CLOSEKNIT_<FLAG>."""
    variable = "CLOSEKNIT_" + flag.removeprefix("--").replace("-", "_").upper()
    has_default = settings.get("default") != ""
    return click.option(flag, *more, envvar=variable, show_envvar=True, show_default=has_default, **settings)


def address(flag: str, **settings: Any) -> Callable[[F], F]:
    return option(flag, metavar="HOST:PORT", callback=_host_and_port, **settings)


def cluster(command: F) -> F:
    """For a server. Adds `kubeconfig`, `context` and `namespace`, and a log level that the command need not handle."""
    levels = click.Choice(["debug", "info", "warning", "error"])
    text = "The least severe lines to log. With debug, each call to the API server is logged."
    for add in (
        option("--log-level", type=levels, default="info", callback=_log_level, expose_value=False, help=text),
        option("--namespace", "-n", help="Default: the context's, or the pod's own."),
        option("--context", help="The kubeconfig context."),
        option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, then in-cluster."),
    ):
        command = add(command)
    return command


def cluster_domain(command: F) -> F:
    text = "Ends each address, as in cluster.local. Without it, addresses end in .svc."
    return option("--cluster-domain", default="", callback=_domain, metavar="DOMAIN", help=text)(command)


def aliases(command: F) -> F:
    text = "Another schedulerName that means closeknit. May be repeated."
    return option("--scheduler-alias", "aliases", multiple=True, metavar="NAME", help=text)(command)


def network(command: F) -> F:
    """Adds `levels` and `delays`."""
    text = "A CSV matrix of round trips in ms."
    return levels(option("--delays", type=FILE, callback=lambda _, __, path: read_delays(path), help=text)(command))


def levels(command: F) -> F:
    text = "Node label keys, coarse to fine, separated by commas. Default: the well-known ones."
    return option("--levels", default="", callback=_label_keys, metavar="KEYS", help=text)(command)


def placement(command: F) -> F:
    """Adds arguments that are named as the fields of the scheduler's Settings."""
    cap = "The most backup room that one namespace's pods may take, as in cpu=8,memory=32Gi."
    for add in (
        option("--allow-moves", "moves", is_flag=True, help="Move delay-bound pods to make way for another."),
        option("--no-preemption", is_flag=True, help="Evict no pod to make way for one of higher priority."),
        option("--backup-cap", default="", callback=_amounts, metavar="AMOUNTS", help=cap),
        option("--cloud-only", is_flag=True, help="Keep pods that have no delay bound to the cloud nodes."),
    ):
        command = add(command)
    return network(command)


def _log_level(_context: click.Context, _parameter: click.Parameter, name: str) -> None:
    from webhook.server import logs

    logs.set_level(name)


def _amounts(_context: click.Context, _parameter: click.Parameter, text: str) -> dict[str, int]:
    try:
        return parse_amounts(text)
    except Refusal as refusal:
        raise click.BadParameter(str(refusal)) from refusal


def _host_and_port(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\[\]]*)):([0-9]{1,5})", text.strip())
    if match is None or not 0 < int(match[3]) < 65536:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8888")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def _domain(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    domain = text.strip().strip(".").lower()
    if domain and not names.is_dns_name(domain):
        raise click.BadParameter(f"{text!r} is not a DNS name, such as cluster.local")
    return domain


def _label_keys(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(key.strip() for key in text.split(",") if key.strip()))
    for key in keys:
        if not names.is_label_key(key):
            raise click.BadParameter(f"{key!r} is not a label key, such as example.com/rack")
    return keys
