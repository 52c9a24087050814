"""The webhook process: /mutate and /validate, with the job controller beside them."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import cache, partial
from typing import Literal

from flask import Flask

from certs.keeper import Keeper
from certs.renewal import Lifetimes
from webhook.admission.inputs import AdmissionSettings
from webhook.admission.mutate import mutate
from webhook.admission.review import Answer, Request, Review, respond
from webhook.admission.turns import check_turn
from webhook.admission.validate import validate
from webhook.cluster import kinds, listing
from webhook.cluster.cert_store import SecretStore
from webhook.cluster.claims import LiveClaims
from webhook.cluster.client import ApiError, Client
from webhook.cluster.neighbours import LiveNeighbours
from webhook.cluster.workloads import read_template
from webhook.controllers.jobs import JobController
from webhook.model.objects import Service
from webhook.model.refusal import Refusal
from webhook.server.app import Outcome, body, cache_check, new_app, post
from webhook.server.runner import Address
from webhook.server.tls import Tls

# Two objects of the API server's largest size, 3 MiB, and the rest of the review.
MAX_BODY = 7 * 2**20


def managed_tls(
    client: Client, service: str, secret: str, configuration: str, listen: Address, ca: timedelta, leaf: timedelta
) -> Tls:
    subjects = [f"{service}.{client.namespace}.svc"]
    if listen.is_loopback:  # for an API server on this machine that calls by URL
        subjects += ["localhost", "127.0.0.1", "::1"]
    store = SecretStore(client, secret, configuration)
    lifetimes = Lifetimes(ca, leaf, settle=min(Lifetimes.settle, leaf / 6))
    keeper = cache(lambda wanted: Keeper(store, wanted, lifetimes))
    return Tls(
        lambda: keeper(tuple(sorted({*subjects, *store.called_as()}))).refresh(),
        at_least_every=lifetimes.settle.total_seconds() / 8,
    )


def build(client: Client, settings: AdmissionSettings) -> Flask:
    controller = JobController(client, settings.cluster_domain)
    neighbours, claims = LiveNeighbours(client), LiveClaims(client)
    template_of = partial(read_template, client)
    why_unready = cache_check(controller.informers)
    app = new_app(why_unready)

    def hook(route: str, handle: Callable[[Request], Answer], on_fault: Literal["deny", "allow"]) -> None:
        def answer() -> tuple[object, Outcome]:
            outcome: Outcome = "error"

            def observed(request: Request) -> Answer:
                nonlocal outcome
                if reason := why_unready():
                    raise ApiError(0, reason)
                try:
                    result = handle(request)
                except Refusal:
                    outcome = "denied"
                    raise
                outcome = "ok"
                return result

            response = respond(body(Review, MAX_BODY), observed, on_fault=on_fault)
            return response, outcome

        post(app, route, answer)

    def services_in(namespace: str) -> Iterable[Service]:
        return listing.objects(client, kinds.path("Service", namespace), {}, Service)

    def admit(request: Request) -> Answer:
        answer = mutate(request, controller.jobs, settings, services_in, template_of, neighbours, claims)
        check_turn(request, controller.quotas)
        return answer

    hook("/mutate", admit, "deny")
    hook("/validate", lambda request: validate(request, controller.jobs, settings, neighbours), "allow")
    controller.start()
    return app
