"""The extender process: /filter, /prioritize and /preempt."""

import logging
from collections.abc import Callable

from flask import Flask, Response, abort, request
from prometheus_client import Gauge

from webhook.cluster.client import ApiError
from webhook.extender import verbs
from webhook.extender.process import Extender
from webhook.model.refusal import Refusal
from webhook.scheduling.waits import Reason
from webhook.server.app import body, cache_check, new_app, reply
from webhook.server.runner import Address

log = logging.getLogger(__name__)

# 5,000 whole Node objects, which a scheduler sends unless it is told that we are nodeCacheCapable.
MAX_BODY = 64 * 2**20

_WAITING = Gauge("closeknit_waiting", "Jobs and lone pods that wait to be placed.", ["reason"])
_BROKEN = Gauge("closeknit_broken_bounds", "Running pods whose delay bound no longer holds.")
_UNCOVERED = Gauge("closeknit_uncovered_pods", "Pods that should have backup room and have none.")


def build(extender: Extender, listen: Address, status: Address | None) -> Flask:
    why_unready = cache_check(extender.informers)
    app = new_app(why_unready, MAX_BODY)
    _export_figures(extender)

    def answer(decide: Callable[[verbs.Call], object], on_fault: Callable[[str], object]) -> Response:
        if status and request.environ["gunicorn.socket"].getsockname()[1] != listen.port:
            abort(404, "this address serves only probes and metrics")
        try:
            call = verbs.Call(body(verbs.Envelope))
            if call.pod:
                if reason := why_unready():
                    return reply(on_fault(reason))
                extender.lease.take()
            return reply(decide(call))
        except Refusal as refusal:
            abort(400, str(refusal))
        except ApiError as error:
            log.warning("%s: %s", request.path, error)
            return reply(on_fault(f"closeknit could not write to the API server: {error}"))

    @app.post("/filter")
    def filtering() -> Response:
        record = extender.statuses.reports.run_now
        return answer(lambda call: verbs.filter_nodes(call, extender.ledger, record), verbs.filter_failure)

    @app.post("/prioritize")
    def prioritizing() -> Response:
        return answer(lambda call: verbs.prioritize(call, extender.ledger), lambda _: [])

    @app.post("/preempt")
    def preempting() -> Response:
        guard = extender.errands.run_now
        return answer(lambda call: verbs.preempt(call, extender.ledger, guard), lambda _: verbs.preempt_reply({}))

    extender.start()
    return app


def _export_figures(extender: Extender) -> None:
    def waiting(reason: str) -> Callable[[], float]:
        return lambda: extender.ledger.figures().waiting[reason]

    for reason in Reason:
        _WAITING.labels(reason.name).set_function(waiting(reason.name))
    _BROKEN.set_function(lambda: extender.ledger.figures().broken_bounds)
    _UNCOVERED.set_function(lambda: extender.ledger.figures().uncovered)
