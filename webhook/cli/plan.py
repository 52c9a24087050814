"""`closeknit plan`."""

import dataclasses
import gc
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from webhook.cli import completion, kubectl, options
from webhook.cli.connection import connected
from webhook.cli.output import not_found, printable
from webhook.inputs.files import read_documents
from webhook.model import keys
from webhook.model.meta import Object, typed
from webhook.model.refusal import Refusal
from webhook.scheduling.settings import Settings

if TYPE_CHECKING:
    from webhook.inputs.documents import Document
    from webhook.simulator.failures import Failure, Failures
    from webhook.simulator.world import World

_MANIFESTS = click.Path(allow_dash=True, readable=False)
_LARGE_FILE = 1_000_000  # characters; a smaller file is read too quickly for a progress bar
_MANY_NODES = 20


def _node_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """Completes from where the plan would get its nodes."""
    given = context.params
    paths = [path for path in (*(given.get("files") or ()), *(given.get("more") or ())) if path != "-"]
    is_recursive = bool(given.get("recursive"))
    names = completion.node_names(context, parameter, start) if given.get("live") or not paths else []
    with suppress(Refusal):  # an error would land in the middle of the user's line
        for document in read_documents(paths, [], recursive=is_recursive, progress=lambda found, *_: found):
            if document.kind == "Node":
                names.append(typed(document.raw, Object).metadata.name)
    return sorted({name for name in names if name and name.startswith(start)})


@click.command("plan", short_help="Show the variables and the node that each pod would get.")
@click.option(
    "-f", "--filename", "files", multiple=True, type=_MANIFESTS, help="A file, a folder, or - for standard input."
)
@click.argument("more", nargs=-1, type=_MANIFESTS, metavar="-f FILE...")
@click.option("-R", "--recursive", is_flag=True, help="Read the subfolders of a folder too.")
@click.option("--live", is_flag=True, help="Plan on the cluster as it is now, with its settings. Nothing is changed.")
@click.option(
    "--fail",
    "failing",
    multiple=True,
    metavar="NODE",
    shell_complete=_node_names,
    help="Show what would become of delay-bound pods and jobs if this node were lost.",
)
@click.option("--fail-each", is_flag=True, help="The same for each node in turn, as a summary.")
@kubectl.formats()
@options.placement
@options.cluster_domain
@options.aliases
@kubectl.cluster
def command(
    files: tuple[str, ...],
    more: tuple[str, ...],
    recursive: bool,
    live: bool,
    failing: tuple[str, ...],
    fail_each: bool,
    form: str | None,
    cluster_domain: str,
    aliases: tuple[str, ...],
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    **placement: Any,
) -> None:
    """Show the variables and the node that each pod would get, or why it would wait or be refused.

    It needs no cluster: give it manifests, and Nodes and Pods as kubectl prints them. The exit status is 0 if every
    pod is placed, 1 if some are not, and 2 for bad input. With --fail or --fail-each, it is 1 only if a backed-up pod
    would not run again.

    \b
    Examples:
      closeknit plan -f examples/nodes.yaml -f examples/indexed-job.yaml
      closeknit plan --live -f job.yaml
      closeknit plan --live --fail edge-1
      kubectl get nodes,pods -A -o yaml | closeknit plan -f - -f job.yaml -o json
    """
    from webhook.admission.inputs import AdmissionSettings
    from webhook.cli.plan_tables import show
    from webhook.simulator.admission import LocalWebhook
    from webhook.simulator.outcome import make_plan
    from webhook.simulator.world import World, read_objects

    loses_nodes = bool(failing or fail_each)
    _check_flags(files, more, failing, fail_each=fail_each, live=live)
    if (kubeconfig or context) and not live:
        raise click.UsageError("--kubeconfig and --context have no effect without --live")
    gc.set_threshold(100_000)  # a dump's objects hold no cycles, and each full collection walks them all
    world = World(time.time())

    def read_files(default_namespace: str) -> None:
        documents = read_documents([*files, *more], world.warnings, recursive=recursive, progress=_with_progress)
        with closing(documents):  # ends the progress bar before an error is printed
            world.add(read_objects(documents, default_namespace, world))

    given = {name: value for name, value in placement.items() if value}
    if live:
        from webhook.inspection.state import read_state
        from webhook.simulator.live import fill

        with connected(kubeconfig, context, namespace) as client:
            if files:
                read_files(client.namespace)
            snapshot = read_state(client, needs=["Node"])
            fill(world, client, snapshot)
        settings = dataclasses.replace(snapshot.settings, **given)
        installed = snapshot.installation
        cluster_domain = cluster_domain or installed.cluster_domain or ""
        admission = AdmissionSettings(
            cluster_domain,
            aliases or installed.aliases,
            installed.failover_after,
            has_scheduler=installed.has_scheduler,
        )
    else:
        read_files(namespace or "default")
        # Saved measurements are judged as of when they were saved.
        world.now = max((report.measured_at for report in world.reports.values()), default=0) or world.now
        settings = Settings(namespace=_own_namespace(world), **given)
        admission = AdmissionSettings(cluster_domain, aliases)

    webhook = LocalWebhook(admission, settings.namespace)
    if loses_nodes and not world.nodes:
        raise Refusal("there is no Node to lose: add the output of kubectl get nodes,pods -A -o yaml, or use --live")
    if failing and failing[0] not in world.nodes:
        raise Refusal(f"--fail: {not_found('node', failing[0], None, world.nodes).message}")
    outcome = make_plan(world, webhook, settings, cluster_domain)
    if loses_nodes:
        failures = outcome.failures()
        outcome.plan.failures = [failures.of(failing[0])] if failing else _lose_each(failures)
        is_bad = any(pod.breaks_promise for failure in outcome.plan.failures for pod in failure.pods)
    else:
        is_bad = any(pod.node is None for pod in outcome.plan.pods)
    show(outcome, form, is_summary=fail_each)
    if is_bad:
        raise click.exceptions.Exit(1)


def _check_flags(
    files: Sequence[str], more: Sequence[str], failing: Sequence[str], *, fail_each: bool, live: bool
) -> None:
    if failing and fail_each:
        raise click.UsageError("--fail names one node, and --fail-each takes all in turn: use one or the other")
    if len(set(failing)) > 1 or (failing and more and not files):
        raise click.UsageError("--fail takes one node, since backup room is for one failure at a time: try --fail-each")
    if not files and (more or not (failing or fail_each)):
        raise click.UsageError("name the manifests with -f FILE")
    if not (files or live):
        raise click.UsageError("name the nodes and the manifests with -f FILE, or read the cluster with --live")


def _lose_each(failures: "Failures") -> list["Failure"]:
    length = len(failures.nodes)
    is_hidden = length < _MANY_NODES or not sys.stderr.isatty()
    with click.progressbar(failures.of_each(), length, "Losing each node", file=sys.stderr, hidden=is_hidden) as bar:
        return list(bar)


def _with_progress(documents: Iterator["Document"], name: str, length: int) -> Iterator["Document"]:
    is_hidden = length < _LARGE_FILE or not sys.stderr.isatty()
    label, step, shown = f"Reading {printable(name)}", length // 100, 0
    with click.progressbar(length=length, label=label, file=sys.stderr, hidden=is_hidden) as bar:
        for document in documents:
            if document.source.end - shown > step:
                bar.update(document.source.end - shown)
                shown = document.source.end
            yield document
        bar.update(length)


def _own_namespace(world: "World") -> str:
    """Where the saved cluster keeps its backup room."""
    ours = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.PLACEHOLDER}.items()
    found = (namespace for (namespace, _), pod in world.pods.items() if ours <= pod.metadata.labels.items())
    return next(found, keys.NAME)
