"""The extender process: /filter, /prioritize and /preempt."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator

from flask import Flask, abort, request
from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from webhook.cluster.client import ApiError
from webhook.extender import verbs
from webhook.extender.process import Extender
from webhook.model.refusal import Refusal
from webhook.model.workloads import Ref
from webhook.scheduling.podgroup.group import Phase
from webhook.scheduling.waits import Reason
from webhook.server.app import Outcome, body, cache_check, new_app, post
from webhook.server.runner import Address

log = logging.getLogger(__name__)

# 5,000 whole Node objects, which a scheduler sends unless it is told that we are nodeCacheCapable.
MAX_BODY = 64 * 2**20
MAX_WORKLOADS = 200  # that one metric names


def build(extender: Extender, listen: Address, status: Address | None) -> Flask:
    why_unready = cache_check(extender.informers)
    app = new_app(why_unready)
    REGISTRY.register(SchedulerMetrics(extender))

    def verb(route: str, decide: Callable[[verbs.Call], object], on_fault: Callable[[str], object]) -> None:
        def answer() -> tuple[object, Outcome]:
            if status and request.environ["SERVER_PORT"] != str(listen.port):
                abort(404, "this address serves only probes and metrics")
            started, envelope = time.monotonic(), body(verbs.Envelope, MAX_BODY)
            try:
                call = verbs.Call(envelope)
                if call.pod:
                    if reason := why_unready():
                        return on_fault(reason), "error"
                    extender.lease.take()
                reply = decide(call)
                if route == "/filter" and verbs.await_pods(call, extender.scheduler, started):
                    return reply, "held"
                return reply, "ok"
            except Refusal as refusal:
                abort(400, str(refusal))
            except ApiError as error:
                log.warning("%s: %s", route, error)
                return on_fault(f"closeknit could not write to the API server: {error}"), "error"
            except Exception:
                log.exception("%s failed", route)
                return on_fault("closeknit had an internal error, which is in the extender's log"), "error"

        post(app, route, answer)

    scheduler, executor = extender.scheduler, extender.executor
    verb("/filter", lambda call: verbs.filter_nodes(call, scheduler, executor), verbs.filter_failure)
    verb("/prioritize", lambda call: verbs.prioritize(call, scheduler), lambda _: [])
    verb("/preempt", lambda call: verbs.preempt(call, scheduler, executor), lambda _: verbs.preempt_reply({}))
    extender.start()
    return app


class SchedulerMetrics(Collector):
    """Takes the scheduler's lock twice for each scrape."""

    def __init__(self, extender: Extender) -> None:
        self._extender = extender

    def collect(self) -> Iterator[Metric]:
        now, is_active = self._extender.scheduler.metrics(), self._extender.lease.held
        waiting = GaugeMetricFamily("closeknit_waiting", "Pod groups that wait to be placed.", labels=["reason"])
        for reason in Reason:
            waiting.add_metric([reason.name], now.waiting[reason.name])
        phases = GaugeMetricFamily("closeknit_pod_groups", "Pod groups in each phase.", labels=["phase"])
        for phase in Phase:
            phases.add_metric([phase.name.title()], now.phases[phase])
        transitions = CounterMetricFamily(
            "closeknit_transitions", "Transitions of pod groups, by the new phase.", labels=["transition", "phase"]
        )
        for (name, phase), count in now.transitions.items():
            transitions.add_metric([name, phase.name.title()], count)
        yield from (waiting, phases, transitions)
        yield GaugeMetricFamily("closeknit_active", "1 on the extender that holds the Lease.", int(is_active))
        with self._extender.scheduler.probing() as probing:
            unmeasured = probing.unmeasured()
        yield by_workload("closeknit_broken_bounds", "Running pods outside their delay bound.", now.broken_bounds)
        yield by_workload("closeknit_unmeasured_bounds", "Pods with a bound whose delay is unknown.", unmeasured)
        yield by_workload("closeknit_uncovered_pods", "Pods that lack their backup room.", now.uncovered)


def by_workload(name: str, meaning: str, pods: Counter[Ref]) -> Metric:
    """The series with no labels is always there, and counts the workloads that are not named. The sum is the total.

    Prometheus gives `namespace` to the scraped pod's own, so the workload's has another label.
    """
    gauge = GaugeMetricFamily(name, meaning, labels=["workload_namespace", "workload"])
    seen: Counter[str] = Counter()
    ranked = []
    for workload in sorted(pods):  # the namespaces take turns, so that one cannot hide the others
        seen[workload.namespace] += 1
        ranked.append((seen[workload.namespace], workload))
    named: Counter[tuple[str, str]] = Counter()
    for _, workload in sorted(ranked)[:MAX_WORKLOADS]:
        # An owner reference can be edited to hold any text.
        named[workload.namespace, f"{workload.kind.lower()[:63]}/{workload.name[:253]}"] += pods[workload]
    gauge.add_metric([], pods.total() - named.total())
    for labels, count in named.items():
        gauge.add_metric(labels, count)
    return gauge
