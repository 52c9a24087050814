"""`closeknit cleanup`."""

import click

from webhook.cli import options
from webhook.cli.connection import connected


@click.command("cleanup")
@click.option("--conditions-only", is_flag=True, help="Leave the pods that wait as they are.")
@options.option("--context", help="The kubeconfig context.")
@options.option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, then in-cluster.")
def command(conditions_only: bool, context: str | None, kubeconfig: str | None) -> None:
    """After an uninstall, end the pods that still wait for closeknit, and remove its conditions.

    Such a pod can never start. If it has a controller it is evicted, so that it is replaced; otherwise it is marked
    Failed. A pod that has a node runs on, and loses the conditions that say that it is backed up or within its bounds.
    Nothing is touched while closeknit is installed. `helm uninstall` runs this for you, and an upgrade that turns
    the scheduler off runs it with --conditions-only.
    """
    from webhook.controllers.uninstall import end_pod, remove_conditions, stranded_pods

    with connected(kubeconfig, context, None) as client:
        pods = [] if conditions_only else stranded_pods(client)
        for pod in pods:
            click.echo(f"{pod.metadata.namespace}/{pod.metadata.name} {end_pod(client, pod)}")
        if not pods and not conditions_only:
            click.echo("No pod is stranded.")
        for pod, types in remove_conditions(client):
            click.echo(f"{pod.metadata.namespace}/{pod.metadata.name} no longer has {', '.join(types)}")
