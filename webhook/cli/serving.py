"""`closeknit serving`."""

import time
from typing import TYPE_CHECKING

import click

from webhook.cli import completion, kubectl, output
from webhook.cli.connection import connected
from webhook.cli.output import BAD, GOOD, WARN, Styled
from webhook.model.listed_pods import ListedPod
from webhook.model.serving import Deployment, Front, Groups, serving_name, type_named
from webhook.model.workloads import LEADER_WORKER_SET

if TYPE_CHECKING:
    from webhook.views.serving import Serving

_COLOURS = {"RUNNING": GOOD, "DEGRADED": BAD, "FAILED": BAD}


@click.command("serving")
@click.argument("name", required=False, shell_complete=completion.serving_names)
@click.option("-v", "--version", metavar="VERSION", help="Only this version.")
@click.option(
    "-T",
    "--type",
    "kind",
    metavar="TYPE",
    shell_complete=completion.serving_types,
    help="Only this type: tf, trt, triton, custom, kfserving, kserve, seldon or distributed.",
)
@kubectl.all_namespaces
@kubectl.formats()
@kubectl.cluster
def command(
    name: str | None,
    version: str | None,
    kind: str | None,
    all_namespaces: bool,
    form: str | None,
    **cluster: str | None,
) -> None:
    """List model-serving deployments, or show one's pods.

    These are the Deployments that carry Arena's labels: servingName, servingVersion and servingType. So are
    LeaderWorkerSets that carry those or closeknit.io/job, and each of their groups counts as one replica.

    \b
    Examples:
      closeknit serving -A
      closeknit serving --type tf
      closeknit serving mnist --version v2
    """
    from webhook.inspection.reader import Reader
    from webhook.views.serving import matching, narrowing_flags, servings

    kind = None if kind is None else type_named(kind)
    with connected(**cluster) as client:
        scope, own = ("", client.namespace) if all_namespaces else (client.namespace, "")
        reader = Reader(client, needs=["Deployment"])
        every = reader.want("Deployment", Deployment, scope, own, loss="those are left out")
        if reader.is_installed(LEADER_WORKER_SET):
            sets = reader.want(LEADER_WORKER_SET, Groups, scope, own, loss="those are left out")
            every += [each.as_deployment() for each in sets]
        chosen = matching(every, name, version, kind)
        services = reader.want("Service", Front, scope, own, loss="addresses are missing") if chosen else []
        pods = reader.want("Pod", ListedPod, scope, own, loss="their failures do not show") if chosen else []
    output.notes(reader.notes)
    found = servings(chosen, services, pods)
    if name is not None and not found:
        if others := servings(matching(every, name), [], []):
            held = ", ".join(dict.fromkeys(f"{one.version or output.NONE} ({one.type})" for one in others))
            raise click.ClickException(output.printable(f"serving {name} has no such version or type: it has {held}"))
        raise output.not_found("serving", name, scope, [serving_name(each.labels) or "" for each in every])
    if output.document(form, found):
        return
    if not found:
        narrowed = " of that version and type" if matching(every) else ""
        output.aside(f"No serving deployments{narrowed} found in {output.scope_text(scope)}.")
    elif name is not None and len(found) == 1:
        _describe(found[0], time.time())
    else:
        _list(found, form == "wide", all_namespaces)
        if name is not None:
            flags = " and ".join(narrowing_flags(found))
            advice = f"choose one with {flags}" if flags else "they have the same labels, and -o wide names them"
            output.aside(f"{len(found)} deployments are named {name}: {advice}.")


def _list(found: list["Serving"], wide: bool, all_namespaces: bool) -> None:
    bounded, now = wide or any(one.max_delay for one in found), time.time()
    with_counts = wide or any(one.warnings for one in found)
    output.records(
        {
            **({"NAMESPACE": one.namespace} if all_namespaces else {}),
            "NAME": one.name,
            "TYPE": one.type,
            "VERSION": one.version,
            "STATUS": _status(one),
            "DESIRED": one.desired,
            "AVAILABLE": one.available,
            "ADDRESS": one.address,
            "PORTS": ",".join(map(str, one.ports)),
            **({"MAX-DELAY": ",".join(one.max_delay)} if bounded else {}),
            **({"IN-BOUNDS": one.within_bounds, "BACKED-UP": one.backed_up} if with_counts else {}),
            **(
                {"AGE": output.since(one.created, now), "DEPLOYMENT": one.deployment, "REASON": one.reason}
                if wide
                else {}
            ),
        }
        for one in found
    )


def _describe(one: "Serving", now: float) -> None:
    output.fields(
        [
            ("Name", one.name),
            ("Namespace", one.namespace),
            ("Type", one.type),
            ("Version", one.version),
            ("Status", _status(one)),
            ("Reason", one.reason),
            ("Desired", one.desired),
            ("Available", one.available),
            ("Address", one.address or output.NONE),
            ("Ports", ",".join(map(str, one.ports))),
            ("Max delay", ", ".join(one.max_delay)),
            ("In bounds", one.within_bounds),
            ("Backed up", one.backed_up),
            *(("Warning", Styled(warning, WARN)) for warning in one.warnings),
            (one.kind, one.deployment),
            ("Service", one.service),
            ("Age", output.since(one.created, now)),
        ]
    )
    if one.pods:
        output.line()
        output.records(
            {"NAME": pod.name, **output.pod_columns(pod, now), "AGE": output.since(pod.created, now), "NODE": pod.node}
            for pod in one.pods
        )


def _status(one: "Serving") -> Styled:
    return Styled(one.status, _COLOURS.get(one.status, WARN))
