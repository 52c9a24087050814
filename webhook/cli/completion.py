"""`closeknit completion`, and the names that a shell completes from the cluster."""

import sys
from collections.abc import Callable
from typing import TypeVar

import click
from click.shell_completion import ShellComplete, get_completion_class

from webhook.cli.connection import connected
from webhook.model import keys
from webhook.model.meta import Object
from webhook.model.refusal import Refusal
from webhook.model.serving import TYPES, Deployment, Groups, serving_name
from webhook.model.workloads import CONTROLLERS, LEADER_WORKER_SET, Controller, job_of
from webhook.model.workloads.leader_worker_set import holds_leaders

T = TypeVar("T", bound=Object)
Completer = Callable[[click.Context, click.Parameter, str], list[str]]

_VARIABLE = "_CLOSEKNIT_COMPLETE"
_CLUSTER_WIDE = ("Node", "Namespace")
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


def _from_cluster(kind: str, source: type[T], name_of: Callable[[T], str | None], label: str = "") -> Completer:
    def complete(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
        from webhook.inspection.reader import Reader

        try:
            with connected(*map(context.params.get, ("kubeconfig", "context", "namespace"))) as client:
                namespace = "" if kind in _CLUSTER_WIDE else client.namespace
                found = Reader(client).need(kind, source, namespace, {"labelSelector": label})
        except Refusal:  # an error would land in the middle of the user's line
            return []
        return sorted({name for name in map(name_of, found) if name and name.startswith(start)})

    return complete


def _jobs_of(kind: str) -> Completer:
    def name(source: Controller) -> str | None:
        workload = CONTROLLERS[kind](source)
        return workload.job.name if workload.job and not holds_leaders(workload) else None

    return _from_cluster(kind, Controller, name)


def _any_of(*completers: Completer) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        return sorted({name for completer in completers for name in completer(context, parameter, start)})

    return complete


node_names = _from_cluster("Node", Object, lambda node: node.metadata.name)
namespace_names = _from_cluster("Namespace", Object, lambda namespace: namespace.metadata.name)
pod_names = _from_cluster("Pod", Object, lambda pod: pod.metadata.name)
job_names = _any_of(
    _from_cluster("Pod", Object, lambda pod: job.name if (job := job_of(pod.metadata)) else None, label=keys.JOB),
    *map(_jobs_of, CONTROLLERS),  # a job may have no pod
)
pod_and_job_names = _any_of(pod_names, job_names)
serving_names = _any_of(
    _from_cluster("Deployment", Deployment, lambda deployment: serving_name(deployment.labels)),
    _from_cluster(LEADER_WORKER_SET, Groups, lambda groups: serving_name(groups.as_deployment().labels)),
)


def serving_types(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return [names[0] for names in TYPES.values() if names[0].startswith(start.lower())]
