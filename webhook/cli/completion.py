"""`closeknit completion`, and the names that a shell completes from the cluster."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import ShellComplete, get_completion_class

from webhook.cli.connection import connected
from webhook.model.refusal import Refusal

if TYPE_CHECKING:
    from webhook.cluster.client import Client

Completer = Callable[[click.Context, click.Parameter, str], list[str]]

_VARIABLE = "_CLOSEKNIT_COMPLETE"
_FILES, _NO_FILES = 0, 4  # the last line of an answer to kubectl


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    `kubectl closeknit` needs none: kubectl's own completion covers it.

    \b
    Examples:
      source <(closeknit completion bash)
      closeknit completion fish > ~/.config/fish/completions/closeknit.fish
    """
    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(context.find_root().command, {}, "closeknit", _VARIABLE).source())


def for_kubectl() -> None:
    """The program `kubectl_complete-closeknit`. kubectl passes the words typed, the last one unfinished."""
    from webhook.cli.main import main

    *words, unfinished = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "closeknit", _VARIABLE).get_completions(words, unfinished)
    for item in items:
        if item.type == "plain":
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(f":{_NO_FILES if all(item.type == 'plain' for item in items) else _FILES}")


def _from_cluster(read: Callable[["Client"], Iterable[str | None]]) -> Completer:
    def complete(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
        try:
            with connected(*map(context.params.get, ("kubeconfig", "context", "namespace"))) as client:
                return sorted({name for name in read(client) if name and name.startswith(start)})
        except Refusal:  # an error would land in the middle of the user's line
            return []

    return complete


def _names(kind: str, namespaced: bool = False) -> Completer:
    def read(client: "Client") -> Iterable[str]:
        from webhook.inspection.reader import Reader
        from webhook.model.meta import Object

        return (
            each.metadata.name for each in Reader(client).need(kind, Object, client.namespace if namespaced else "")
        )

    return _from_cluster(read)


node_names, namespace_names, pod_names = _names("Node"), _names("Namespace"), _names("Pod", namespaced=True)


@_from_cluster
def job_names(client: "Client") -> Iterable[str]:
    from webhook.inspection.reader import Reader
    from webhook.model import keys
    from webhook.model.meta import Object

    return (pod.metadata.labels[keys.JOB] for pod in Reader(client).need("Pod", Object, client.namespace, keys.JOB))


@_from_cluster
def serving_names(client: "Client") -> Iterable[str | None]:
    from webhook.inspection.reader import Reader
    from webhook.model.serving import Deployment, serving_name

    return (serving_name(each.labels) for each in Reader(client).need("Deployment", Deployment, client.namespace))


def serving_types(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from webhook.model.serving import TYPES

    return [names[0] for names in TYPES.values() if names[0].startswith(start.lower())]
