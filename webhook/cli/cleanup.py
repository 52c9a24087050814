"""`closeknit cleanup`."""

import click

from webhook.cli import options
from webhook.cli.connection import connected


@click.command("cleanup")
@options.option("--context", help="The kubeconfig context.")
@options.option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, then in-cluster.")
def command(context: str | None, kubeconfig: str | None) -> None:
    """After an uninstall, end the pods that still wait for closeknit.

    Such a pod can never start. If it has a controller it is evicted, so that it is replaced; otherwise it is marked
    Failed. Pods that have a node are not touched, and nothing is while closeknit is installed. `helm uninstall` runs
    this for you.
    """
    from webhook.controllers.uninstall import end_pod, stranded_pods

    with connected(kubeconfig, context, None) as client:
        pods = stranded_pods(client)
        for pod in pods:
            click.echo(f"{pod.metadata.namespace}/{pod.metadata.name} {end_pod(client, pod)}")
    if not pods:
        click.echo("No pod is stranded.")
