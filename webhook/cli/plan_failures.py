"""Prints what `plan --fail` and `--fail-each` found."""

from collections import defaultdict
from collections.abc import Sequence

from webhook.cli import output
from webhook.cli.output import Cell, Styled
from webhook.model.words import counted
from webhook.simulator.failures import Failure, JobFate, PodFate
from webhook.views.words import age, ms, some

_ONCE_DELETED = "node-deleted"
_MOST_ROWS = 20


def show_failures(failures: Sequence[Failure], *, is_summary: bool, wide: bool) -> None:
    if is_summary:
        _summary(failures, wide=wide)
    else:
        _details(failures[0])
    if any(fate.needs_node_deleted for failure in failures for fate in _fates(failure)):
        output.line(f"{_ONCE_DELETED}: only once the Node is deleted or tainted node.kubernetes.io/out-of-service.")
    backed = [(failure.node, pod) for failure in failures for pod in failure.pods if pod.backed_up]
    if broken := [(node, pod) for node, pod in backed if pod.breaks_promise]:
        names = dict.fromkeys(f"{_title(pod)} (node {node})" for node, pod in broken)
        output.line(Styled(f"Backed up, but would not run again: {some(names)}.", output.BAD))
        return
    replaced = (pod for _, pod in backed if pod.outcome == "RunsAgain")
    if held_up := dict.fromkeys(_title(pod) for pod in replaced if pod.needs_node_deleted):
        text = f"Backed up, but would not run again until the Node is deleted or tainted: {some(held_up)}."
        output.line(Styled(text, output.WARN))
    if unsure := dict.fromkeys(_title(pod) for _, pod in backed if pod.outcome == "Unknown"):
        output.line(Styled(f"Backed up, but plan could not check the volumes of {some(unsure)}.", output.WARN))
    elif backed and not held_up:
        output.line(Styled("Every backed-up pod would run again.", output.GOOD))


def _details(failure: Failure) -> None:
    if not _fates(failure):
        output.line(f"The loss of node {failure.node} would touch no delay-bound pod and no job.")
        return
    output.line(Styled(f"If node {failure.node} were lost:", bold=True))
    output.line()
    for rows in (list(map(_pod_row, failure.pods)), list(map(_job_row, failure.jobs))):
        if rows:
            output.records(rows)
            output.line()
    named: defaultdict[str, list[str]] = defaultdict(list)
    for fate in _fates(failure):
        if fate.reason:
            named[fate.reason].append(_title(fate))
    for reason, listed in named.items():
        output.line(Styled(some(listed), bold=True), ":")
        output.line("  ", reason)
        output.line()


def _pod_row(pod: PodFate) -> dict[str, Cell]:
    return {
        "POD": _title(pod),
        "WAS-ON": pod.was_on,
        "BACKED-UP": "yes" if pod.backed_up else "no",
        "OUTCOME": Styled(pod.outcome, output.GOOD if pod.is_well else output.BAD),
        "NODE": pod.node,
        "AFTER": _after(pod),
        "DELAY": ", ".join(f"{ms(distance.delay_ms)} to {distance.anchor}" for distance in pod.delays),
    }


def _job_row(job: JobFate) -> dict[str, Cell]:
    return {
        "JOB": _title(job),
        "OUTCOME": Styled(job.outcome, output.GOOD if job.runs_again else output.BAD),
        "TASKS-STOPPED": len(job.tasks),
        "RUNS-AGAIN": "yes" if job.runs_again else "no",
        "AFTER": _after(job),
        "NODES": some(dict.fromkeys(task.node for task in job.tasks if task.node)),
    }


def _summary(failures: Sequence[Failure], *, wide: bool) -> None:
    """The worst nodes come first. Of many, those whose loss harms nothing get no row."""
    if not failures:
        output.line("No node holds a delay-bound pod, a job's task or an anchor.")
        return
    harmful = [failure for failure in failures if _harmed(failure)]
    rows = sorted(failures, key=lambda each: (not any(pod.breaks_promise for pod in each.pods), -len(_harmed(each))))
    if len(rows) > _MOST_ROWS and not wide:
        rows = rows[: min(len(harmful), _MOST_ROWS)]
    if rows:
        output.records(map(_node_row, rows))
        output.line()
    hint = " -o wide lists every node." if len(rows) < len(failures) else ""
    hint += " --fail NODE gives the reasons." if harmful else ""
    output.line(f"{counted(len(failures), 'node')} lost in turn, {len(harmful)} with lasting harm.{hint}")


def _node_row(failure: Failure) -> dict[str, Cell]:
    harmed, fates = _harmed(failure), _fates(failure)
    return {
        "LOST-NODE": failure.node,
        "PODS": len(failure.pods),
        "BACKED-UP": sum(pod.backed_up for pod in failure.pods),
        "JOBS": len(failure.jobs),
        "RECOVER": f"{len(fates) - len(harmed)}/{len(fates)}",
        _ONCE_DELETED.upper(): sum(fate.needs_node_deleted for fate in fates),
        "HARMED": Styled(some(f"{_title(f)} ({f.outcome})" for f in harmed), output.BAD) if harmed else None,
    }


def _fates(failure: Failure) -> list[PodFate | JobFate]:
    return [*failure.pods, *failure.jobs]


def _harmed(failure: Failure) -> list[PodFate | JobFate]:
    pods = sorted((pod for pod in failure.pods if not pod.is_well), key=lambda pod: not pod.breaks_promise)
    return [*pods, *(job for job in failure.jobs if not job.runs_again)]


def _title(fate: PodFate | JobFate) -> str:
    return f"{fate.namespace}/{fate.name}"


def _after(fate: PodFate | JobFate) -> str | None:
    if fate.needs_node_deleted:
        return _ONCE_DELETED
    return None if fate.after_seconds is None else age(fate.after_seconds)
