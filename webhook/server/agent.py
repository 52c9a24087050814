"""The agent process: it answers and sends probes, and with a source, labels its node."""

import ipaddress
from collections.abc import Callable

from flask import Flask

from webhook.agent import packets
from webhook.agent.labeller import Labeller
from webhook.agent.labels import Labels
from webhook.agent.responder import Responder
from webhook.agent.surveyor import Surveyor
from webhook.cluster import kinds, threads
from webhook.cluster.client import ApiError, Client
from webhook.model.meta import Wire
from webhook.model.refusal import Refusal
from webhook.server import runner
from webhook.server.app import cache_check, new_app
from webhook.server.runner import Address


class _NodeAddress(Wire, frozen=True):
    type: str = ""
    address: str = ""


class _NodeStatus(Wire, frozen=True):
    addresses: tuple[_NodeAddress, ...] = ()


class _Node(Wire, frozen=True):
    status: _NodeStatus = _NodeStatus()


def serve(
    client: Client,
    node: str,
    listen: Address,
    probe_interval: float,
    source: Callable[[], Labels] | None,
    label_interval: float,
) -> None:
    # Bound before gunicorn forks, so that a port in use is one plain error and not a crashing worker.
    try:
        answering, asking = packets.open_socket(*listen), packets.open_socket(listen.host, 0)
    except OSError as error:
        raise Refusal(f"cannot listen on UDP {listen}: {error.strerror}") from error
    address = _reachable_address(client, node, Address(*answering.getsockname()[:2]))

    def build() -> Flask:
        threads.start("respond", Responder(answering, node).run)
        surveyor = Surveyor(client, node, str(address), asking, probe_interval)
        surveyor.start()
        checks = [surveyor.why_unready, cache_check(surveyor.discovery.informers)]
        if source:
            labeller = Labeller(client, node, source)
            labeller.start(label_interval)
            checks.append(labeller.why_unready)
        return new_app(lambda: next(filter(None, (check() for check in checks)), None))

    runner.serve(build, [listen])


def _reachable_address(client: Client, node: str, bound: Address) -> Address:
    """Peers cannot send to a wildcard address, so the node's InternalIP takes its place."""
    if not ipaddress.ip_address(bound.host).is_unspecified:
        return bound
    try:
        addresses = client.get(kinds.path("Node", name=node), _Node).status.addresses
    except ApiError as error:
        raise Refusal(f"cannot find the address of node {node}: {error}") from error
    for each in addresses:
        if each.type == "InternalIP" and (":" in each.address) == (":" in bound.host):
            return Address(each.address, bound.port)
    raise Refusal(f"node {node} has no InternalIP for {bound}: give --listen the address that peers should probe")
