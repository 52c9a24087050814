"""kube-scheduler's wire contract. Envelope keys are Go's field names, which Go itself reads in any case."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import msgspec
from prometheus_client import Counter

from webhook.extender.executor import Executor
from webhook.model import keys
from webhook.model.meta import Json, Object, typed
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.placement.nodes import node_info
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.protocol.responses import FilterResponse, Victims, is_full_pass, refuse_all
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.waits import Reason

Envelope = dict[str, msgspec.Raw]

_HEAD_START = 32, 0.25  # pods of each job, and seconds
_HEAD_START_WITH_DEVICES = 512, 1.0  # a pass tries an allocation on each node, and so costs far more
_AWAIT_SECONDS = 3.0  # kube-scheduler gives up on a call after 5
_POLL_SECONDS = 0.02
_FULL_PASSES = Counter("closeknit_full_passes", "Filter calls for which kube-scheduler has looked at every node.")


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _Offer(msgspec.Struct, rename="pascal"):
    pods: list[Json] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class Call:
    """A request, read. Raises Refusal if it is malformed."""

    def __init__(self, envelope: Envelope) -> None:
        self._fields = {key.lower(): value for key, value in envelope.items()}
        info = pod_info(self._pod())
        self.pod: PodInfo | None = info if info and info.scheduling and not info.node else None
        self.names: list[str] | None = self._read("NodeNames", list[str])
        listed: _NodeList | None = None if self.names is not None else self._read("Nodes", _NodeList)
        # Kept raw, so that the nodes that pass go back exactly as they came.
        self.nodes = {typed(_parsed(raw), Object).metadata.name: raw for raw in (listed and listed.items) or ()}
        self.candidates = self.names if self.names is not None else list(self.nodes)

    @property
    def offered(self) -> dict[str, Victims]:
        offers = self._read("NodeNameToMetaVictims", dict[str, _Offer | None])
        offers = offers or self._read("NodeNameToVictims", dict[str, _Offer | None]) or {}
        return {
            node: Victims(
                tuple(str(p.get("UID") or typed(p, Object).metadata.uid) for p in offer.pods), offer.violations
            )
            for node, offer in offers.items()
            if offer and offer.pods
        }

    def _pod(self) -> Pod:
        with suppress(Refusal):  # a pod that Go has written has no nulls to drop, and this is quicker
            if pod := self._read("Pod", Pod):
                return cast(Pod, pod)
        raw = self._read("Pod", Json)
        if raw is None:
            raise Refusal("the request has no Pod")
        return typed(raw, Pod)

    def _read(self, key: str, kind: Any) -> Any:
        try:
            return msgspec.json.decode(self._fields.get(key.lower(), b"null"), type=kind | None)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Refusal(f"{key}: {error}") from error


def filter_pod(pod: PodInfo, nodes: Sequence[str], scheduler: Scheduler, executor: Executor) -> FilterResponse:
    """The scheduler's answer, after the writes that have to come before it. Raises ApiError."""
    if scheduler.cache.is_ours(pod, keys.GUARD):  # a stand-in
        return refuse_all(nodes, Reason.WaitingForPods)
    response, must_record = scheduler.filter(pod, nodes)
    if must_record:
        executor.record_plan(pod)
    if response.passed and pod.job and is_full_pass(pod, nodes):
        if _takes_devices(pod, response.passed, scheduler):
            executor.give_head_start(*_HEAD_START_WITH_DEVICES)
        elif len(nodes) >= scheduler.cache.settings.lookahead_nodes:
            executor.give_head_start(*_HEAD_START)
    return response


def preempt_for(
    pod: PodInfo, offered: Mapping[str, Victims], scheduler: Scheduler, executor: Executor
) -> dict[str, Victims]:
    chosen = scheduler.preempt(pod, offered)
    return {node: victims for node, victims in chosen.items() if executor.prepare_preemption(pod, node)}


def filter_nodes(call: Call, scheduler: Scheduler, executor: Executor) -> Json:
    response = FilterResponse(call.candidates, {})
    if call.pod:
        _share_nodes(call, scheduler)
        if is_full_pass(call.pod, call.candidates):
            _FULL_PASSES.inc()
        response = filter_pod(call.pod, call.candidates, scheduler, executor)
    by_name = call.names is not None
    return filter_failure("") | {
        "Nodes": None if by_name else {"metadata": {}, "items": [call.nodes[name] for name in response.passed]},
        "NodeNames": response.passed if by_name else None,
        # Evicting a pod mends none of our refusals, so none of them may invite that.
        "FailedAndUnresolvableNodes": response.refused,
    }


def await_pods(call: Call, scheduler: Scheduler, started: float) -> bool:
    """Holds back the answer about a pod whose job is still arriving. Returns whether it did."""
    pod, nodes, has_waited = call.pod, call.candidates, False
    if pod is None or not nodes:
        return False
    if len(nodes) < scheduler.cache.settings.lookahead_nodes and not _takes_devices(pod, nodes, scheduler):
        return False  # such a pass is cheap
    while time.monotonic() < started + _AWAIT_SECONDS and scheduler.may_await_pods(pod):
        time.sleep(_POLL_SECONDS)
        has_waited = True
    return has_waited


def filter_failure(text: str) -> Json:
    """Sent with status 200, as kube-scheduler shows the user nothing else. It takes the text for a format string."""
    empty: Json = {"Nodes": None, "NodeNames": None, "FailedNodes": {}, "FailedAndUnresolvableNodes": {}}
    return empty | {"Error": text.replace("%", " ")}


def prioritize(call: Call, scheduler: Scheduler) -> list[Json]:
    scores = dict.fromkeys(call.candidates, 0)
    if call.pod:
        _share_nodes(call, scheduler)
        scores = scheduler.prioritize(call.pod, call.candidates)
    return [{"Host": node, "Score": score} for node, score in scores.items()]


def preempt(call: Call, scheduler: Scheduler, executor: Executor) -> Json:
    if call.pod is None:
        return preempt_reply(call.offered)
    return preempt_reply(preempt_for(call.pod, call.offered, scheduler, executor))


def preempt_reply(chosen: dict[str, Victims]) -> Json:
    """A node that is left out is vetoed."""
    return {
        "NodeNameToMetaVictims": {
            node: {"Pods": [{"UID": uid} for uid in victims.uids], "NumPDBViolations": victims.budget_violations}
            for node, victims in chosen.items()
        }
    }


def _takes_devices(pod: PodInfo, nodes: Sequence[str], scheduler: Scheduler) -> bool:
    return bool(pod.claimed) or scheduler.cache.allocates(nodes[0], pod.request)


def _share_nodes(call: Call, scheduler: Scheduler) -> None:
    if call.nodes:
        scheduler.see_called_nodes([node_info(typed(_parsed(raw), Node)) for raw in call.nodes.values()])


def _parsed(raw: msgspec.Raw) -> object:
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Refusal(f"Nodes: {error}") from error
