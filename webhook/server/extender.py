"""The extender process: /filter, /prioritize and /preempt."""

import logging
from collections.abc import Callable

from flask import Flask, abort, request
from prometheus_client import Gauge

from webhook.cluster.client import ApiError
from webhook.extender import verbs
from webhook.extender.process import Extender
from webhook.model.refusal import Refusal
from webhook.scheduling.waits import Reason
from webhook.server.app import Outcome, body, cache_check, new_app, post
from webhook.server.runner import Address

log = logging.getLogger(__name__)

# 5,000 whole Node objects, which a scheduler sends unless it is told that we are nodeCacheCapable.
MAX_BODY = 64 * 2**20

_ACTIVE = Gauge("closeknit_active", "1 on the extender that holds the Lease.")
_WAITING = Gauge("closeknit_waiting", "Jobs and lone pods that wait to be placed.", ["reason"])
_BROKEN = Gauge("closeknit_broken_bounds", "Running pods whose delay bound no longer holds.")
_UNCOVERED = Gauge("closeknit_uncovered_pods", "Pods that should have backup room and have none.")


def build(extender: Extender, listen: Address, status: Address | None) -> Flask:
    why_unready = cache_check(extender.informers)
    app = new_app(why_unready)
    _export_figures(extender)

    def verb(route: str, decide: Callable[[verbs.Call], object], on_fault: Callable[[str], object]) -> None:
        def answer() -> tuple[object, Outcome]:
            if status and request.environ["SERVER_PORT"] != str(listen.port):
                abort(404, "this address serves only probes and metrics")
            envelope = body(verbs.Envelope, MAX_BODY)
            try:
                call = verbs.Call(envelope)
                if call.pod:
                    if reason := why_unready():
                        return on_fault(reason), "error"
                    extender.lease.take()
                return decide(call), "ok"
            except Refusal as refusal:
                abort(400, str(refusal))
            except ApiError as error:
                log.warning("%s: %s", route, error)
                return on_fault(f"closeknit could not write to the API server: {error}"), "error"
            except Exception:
                log.exception("%s failed", route)
                return on_fault("closeknit had an internal error, which is in the extender's log"), "error"

        post(app, route, answer)

    scheduler, prepare = extender.scheduler, extender.executor.prepare_preemption
    verb("/filter", lambda call: verbs.filter_nodes(call, scheduler, extender.statuses), verbs.filter_failure)
    verb("/prioritize", lambda call: verbs.prioritize(call, scheduler), lambda _: [])
    verb("/preempt", lambda call: verbs.preempt(call, scheduler, prepare), lambda _: verbs.preempt_reply({}))
    extender.start()
    return app


def _export_figures(extender: Extender) -> None:
    def waiting(reason: str) -> Callable[[], float]:
        return lambda: extender.scheduler.metrics().waiting[reason]

    for reason in Reason:
        _WAITING.labels(reason.name).set_function(waiting(reason.name))
    _ACTIVE.set_function(lambda: extender.lease.held)
    _BROKEN.set_function(lambda: extender.scheduler.metrics().broken_bounds)
    _UNCOVERED.set_function(lambda: extender.scheduler.metrics().uncovered)
