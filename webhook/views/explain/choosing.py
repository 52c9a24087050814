"""The pod that a name stands for, written as for `kubectl logs`: NAME, pod/NAME or job/NAME."""

from collections.abc import Iterable

from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import DEPLOYMENT, JOB, POD, STATEFUL_SET, job_of, owner_of
from webhook.views.words import natural

_KINDS = {
    word: kind
    for kind, short in ((POD, "po"), (JOB, "job"), (DEPLOYMENT, "deploy"), (STATEFUL_SET, "sts"))
    for word in (short, kind.lower(), kind.lower() + "s")
}


def kind_and_name(text: str) -> tuple[str, str]:
    word, _, name = text.rpartition("/")
    kind = _KINDS.get(word.lower().partition(".")[0] or "pod")  # kubectl prints job.batch/NAME
    if kind is None:
        raise Refusal(f"{quoted(word)} is not pod, job, deployment or statefulset: a namespace goes after -n")
    return kind, name


def names_of(pod: Pod, kind: str) -> set[str]:
    """A job is a Job, or the value of our label."""
    meta, owner = pod.metadata, owner_of(pod.metadata)
    if kind == POD:
        return {meta.name}
    labelled = {job.name} if kind == JOB and (job := job_of(meta)) else set()
    return labelled | ({owner.name} if owner.kind == kind else set())


def most_telling(pods: Iterable[Pod]) -> Pod:
    """A pending pod if there is one, or else a running pod."""

    def rank(pod: Pod) -> tuple[object, ...]:
        return not pod.is_live, bool(pod.spec.node_name), natural(pod.metadata.name)

    return min(pods, key=rank)
