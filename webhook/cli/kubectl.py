"""The flags that the views have in common with kubectl."""

from collections.abc import Callable

import click

from webhook.cli import completion
from webhook.cli.options import F
from webhook.model import names
from webhook.model.refusal import Refusal, quoted


def cluster(command: F) -> F:
    """Adds `kubeconfig`, `context` and `namespace`. Unlike a server's flags, these have no CLOSEKNIT_ variables."""
    for add in (
        click.option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, then in-cluster."),
        click.option("--context", metavar="NAME", help="The kubeconfig context."),
        click.option(
            "-n",
            "--namespace",
            metavar="NAME",
            callback=_namespace,
            shell_complete=completion.namespace_names,
            help="Default: the context's.",
        ),
    ):
        command = add(command)
    return command


def all_namespaces(command: F) -> F:
    return click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")(command)


def whole_cluster(command: F) -> F:
    """For a view that always spans the cluster. It takes -A out of habit, as `kubectl get nodes` does."""
    return click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False)(command)


def formats(*more: str) -> Callable[[F], F]:
    """Adds `form`, which is None for the ordinary table."""
    choice = click.Choice(["wide", "json", "yaml", *more], case_sensitive=False)
    return click.option("-o", "--output", "form", type=choice, help="The output's format.")


def _namespace(_context: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    if text and not names.is_dns_name(text):
        raise Refusal(f"{quoted(text)} is not a namespace's name: expected lower-case letters, digits and hyphens")
    return text
