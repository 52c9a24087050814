"""Checks of the webhook, of its certificate, and of the pods that should have passed through it."""

from certs.pair import read_certificates
from webhook.inspection.checkup import MUTATING, VALIDATING, Checkup
from webhook.inspection.installation import Installation
from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.views.doctor.findings import (
    FAULT,
    INSTALL,
    OK,
    SKIPPED,
    WARNING,
    Verdict,
    look_at,
    replicas_of,
    unready_among,
)
from webhook.views.words import age, some

_HOOK = "mutate.closeknit.io"
# The API server ignores a failed call of these, so nothing else would show that one is broken.
_QUIET_HOOKS = {
    "failures.closeknit.io": "a restart or a preemption can count against a Job's backoffLimit",
    "events.closeknit.io": "a healthy job starts with Warning Events",
}
_SELECT = "Label the namespace so that the chart's webhook.namespaceSelector selects it, or change that value."
_INVALID = 422
_EXPIRY_WARNING = 30 * 86400  # the webhook renews its CA when four times this is left


def webhook(snapshot: ClusterState, checkup: Checkup) -> list[Verdict]:
    installed = snapshot.installation
    if checkup.mutating is None and MUTATING not in checkup.unread:
        return [Verdict(FAULT, f"There is no {MUTATING} closeknit, so no pod gets its variables.", INSTALL)]
    replicas = replicas_of(installed, "webhook")
    verdicts = [_reachability(snapshot, checkup), *unready_among(replicas, look_at(installed, "webhook"))]
    if not replicas and installed.pods is not None and verdicts[0].status != OK:
        text = f"It has no pod in namespace {installed.namespace}."
        verdicts.append(Verdict(FAULT, text, f"See why: kubectl -n {installed.namespace} describe replicasets"))
    if checkup.validating is None and VALIDATING not in checkup.unread:
        verdicts.append(Verdict(WARNING, f"There is no {VALIDATING} closeknit, so apply reports no mistake.", INSTALL))
    return verdicts + _quiet_hooks(snapshot, checkup)


def certificate(snapshot: ClusterState, checkup: Checkup) -> list[Verdict]:
    namespace = snapshot.installation.namespace
    renew = (
        f"A running webhook fixes this within a minute. If it does not, read its log, or start afresh: "
        f"kubectl -n {namespace} delete secret closeknit-webhook-tls. With --tls-cert, set caBundle to that file's CA."
    )
    if checkup.mutating is None:
        cause = f"You may not read the {MUTATING}" if MUTATING in checkup.unread else "There is no webhook"
        verdicts = [Verdict(SKIPPED, f"{cause}.")]
    else:
        hooks = (*checkup.mutating.webhooks, *(checkup.validating.webhooks if checkup.validating else ()))
        bundles = dict.fromkeys(hook.client_config.ca_bundle for hook in hooks)
        verdicts = list(dict.fromkeys(_bundle(bundle, snapshot.now, renew) for bundle in bundles))
    if _is_unreachable(checkup) and "x509: " in checkup.answer[1]:
        text = f"The API server rejects the webhook's certificate: {checkup.answer[1].partition('x509: ')[2]}."
        verdicts.append(Verdict(FAULT, text, renew))
    return [verdict for verdict in verdicts if verdict.fix] or verdicts[:1]


def pods(snapshot: ClusterState, checkup: Checkup) -> list[Verdict]:
    installed = snapshot.installation
    missed = [pod.metadata for pod in snapshot.pods if pod.is_live and _was_missed(pod, installed.aliases)]
    verdicts = []
    left_out = checkup.left_out or frozenset()
    unserved = {*installed.skipped, *left_out}
    if late := [f"{meta.namespace}/{meta.name}" for meta in missed if meta.namespace not in unserved]:
        text = f"Opted in, but made without the webhook, so with no variables and no bound kept: {some(late)}."
        fix = "Once the webhook works, delete them so that they are recreated. Restart all of a job's pods together."
        verdicts.append(Verdict(FAULT, text, fix))
    if skipped := [f"{meta.namespace}/{meta.name}" for meta in missed if meta.namespace in installed.skipped]:
        text = f"Opted in, but in a namespace that the webhook skips: {some(skipped)}."
        verdicts.append(Verdict(FAULT, text, f"Run them outside {' and '.join(installed.skipped)}."))
    if unselected := [f"{meta.namespace}/{meta.name}" for meta in missed if meta.namespace in left_out]:
        text = f"Opted in, but in a namespace that webhook.namespaceSelector leaves out: {some(unselected)}."
        verdicts.append(Verdict(WARNING, text, f"{_SELECT} Then delete them so that they are recreated."))
    if "Pod" in snapshot.unread:
        return verdicts or [
            Verdict(SKIPPED, "You may not list all pods. Of those that you may, none missed the webhook.")
        ]
    return verdicts or [Verdict(OK, "No opted-in pod has missed the webhook.")]


def _reachability(snapshot: ClusterState, checkup: Checkup) -> Verdict:
    status, said = checkup.answer
    if f'"{_HOOK}" denied the request' in said:
        return Verdict(OK, "The API server reaches it.")
    if _is_unreachable(checkup):
        cause = said.partition(f'"{_HOOK}": ')[2].removeprefix("failed to call webhook: ")
        if "x509: " in said:
            return Verdict(FAULT, "No opted-in pod can be created.", "Fix the certificate: see the next check.")
        port = _port(snapshot.installation)
        fix = f"If its pods are ready, open their port {port} to the control plane in firewalls and NetworkPolicies."
        text = f"The API server cannot call it, so no opted-in pod can be created: {cause}."
        return Verdict(FAULT, text, f"{fix} {look_at(snapshot.installation, 'webhook')}")
    if status == _INVALID and checkup.left_out is None:
        text = f"It is not called for namespace {checkup.probed}, and you may not see whether it is meant to be."
        return Verdict(SKIPPED, f"{text} Give -n with a namespace that webhook.namespaceSelector selects.")
    if status == _INVALID and checkup.probed in (checkup.left_out or ()):
        return Verdict(WARNING, "Its namespace selector selects no namespace.", _SELECT)
    if status == _INVALID:
        return Verdict(FAULT, "An opted-in pod is not sent to it, or its failure is ignored.", INSTALL)
    return Verdict(SKIPPED, f"Whether the API server reaches it takes a dry run of a pod, which was refused: {said}")


def _port(installed: Installation) -> int:
    containers = (each for pod in installed.running("webhook") for each in pod.spec.containers)
    return next((port.container_port for each in containers for port in each.ports if port.name == "https"), 10250)


def _quiet_hooks(snapshot: ClusterState, checkup: Checkup) -> list[Verdict]:
    """The dry run tests only the entry for pods. The others work if they call the same server."""
    hosts = {hook.name: hook.client_config.host for hook in checkup.mutating.webhooks} if checkup.mutating else {}
    if _HOOK not in hosts:
        return []
    verdicts = []
    for name, loss in _QUIET_HOOKS.items():
        is_wanted = name.startswith("failures.") or (snapshot.has_settings and snapshot.installation.has_scheduler)
        if name not in hosts and is_wanted:
            verdicts.append(Verdict(WARNING, f"The {MUTATING} has no entry {name}, so {loss}.", INSTALL))
        elif hosts.get(name, hosts[_HOOK]) != hosts[_HOOK]:
            text = f"The entry {name} calls {hosts[name]} and not {hosts[_HOOK]}. If that fails, {loss}."
            verdicts.append(Verdict(WARNING, text, INSTALL))
    return verdicts


def _is_unreachable(checkup: Checkup) -> bool:
    return f'failed calling webhook "{_HOOK}"' in checkup.answer[1]


def _bundle(bundle: bytes, now: float, renew: str) -> Verdict:
    """During a rotation the caBundle holds two CAs, and the newer one counts."""
    if not bundle:
        return Verdict(FAULT, "caBundle is empty.", renew)
    try:
        left = max(authority.not_valid_after_utc.timestamp() for authority in read_certificates(bundle)) - now
    except ValueError:
        return Verdict(FAULT, "caBundle holds no certificate.", renew)
    if left <= 0:
        return Verdict(FAULT, f"The CA expired {age(-left)} ago.", renew)
    if left < _EXPIRY_WARNING:
        return Verdict(WARNING, f"The CA expires in {age(left)}.", renew)
    return Verdict(OK, f"The CA is valid for another {age(left)}.")


def _was_missed(pod: Pod, aliases: tuple[str, ...]) -> bool:
    """The webhook marks a job's pod, and routes any other to closeknit's scheduler or refuses it."""
    meta, scheduler = pod.metadata, pod.spec.scheduler_name
    if keys.JOB in meta.labels:
        return keys.OWN_CONTAINERS not in meta.annotations
    if keys.MAX_DELAY in meta.annotations:
        return scheduler != keys.SCHEDULER
    return scheduler in aliases and not pod.spec.node_name
