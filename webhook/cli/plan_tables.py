"""Prints a plan."""

from collections import defaultdict

from webhook.cli import output
from webhook.cli.output import Cell, Styled
from webhook.cli.plan_failures import show_failures
from webhook.model.words import counted
from webhook.model.workloads import JobKey
from webhook.simulator.caveats import NOT_MODELLED
from webhook.simulator.outcome import Outcome, PlannedPod
from webhook.views.words import ms, some

_MAX_WARNINGS = 20
_COLUMNS = ("POD_TASK", "POD_INDEX", "POD_COUNT")
_IN_TABLE = {*_COLUMNS, "POD_NAME"}


def show(outcome: Outcome, form: str | None, *, is_summary: bool) -> None:
    for warning in outcome.warnings[:_MAX_WARNINGS]:
        output.aside(f"Warning: {warning}")
    if len(outcome.warnings) > _MAX_WARNINGS:
        output.aside(f"Warning: there are {len(outcome.warnings) - _MAX_WARNINGS} more warnings")
    pods, failures = outcome.plan.pods, outcome.plan.failures
    if not output.document(form, outcome.plan):
        if pods:
            _table(outcome, wide=form == "wide")
            _variables(outcome, wide=form == "wide")
            _reasons(pods)
            _evictions(outcome)
            output.line()
        placed = sum(pod.node is not None for pod in pods)
        if pods or failures is None:
            output.line(f"{placed} of {counted(len(pods), 'pod')} placed." if pods else "No pod needs a node.")
        if failures is not None:
            if pods:
                output.line()
            show_failures(failures, is_summary=is_summary, wide=form == "wide")
    output.notes(outcome.notes)
    if pods or failures:
        output.notes([f"plan does not model {NOT_MODELLED}"])


def _table(outcome: Outcome, *, wide: bool) -> None:
    """A column in which no pod has anything is left out."""
    pods = outcome.plan.pods
    columns: dict[str, list[Cell]] = {}
    if wide or len({pod.namespace for pod in pods}) > 1:
        columns["NAMESPACE"] = [pod.namespace for pod in pods]
    columns["POD"] = [pod.name for pod in pods]
    for name in _COLUMNS:
        columns[name] = [pod.env.get(name) for pod in pods]
    columns["NODE"] = [Styled(pod.node, output.GOOD) if pod.node else Styled(output.NONE, output.BAD) for pod in pods]
    levels = [level for place in sorted(outcome.places.values(), key=len, reverse=True) for level in place]
    coarse = list(dict.fromkeys(level for level in levels if wide or level not in ("machine", "accelerator")))
    for level in coarse if wide else coarse[-2:]:
        columns[level.upper()] = [outcome.places.get(pod.node or "", {}).get(level) for pod in pods]
    columns["DELAY"] = [", ".join(f"{ms(d.delay_ms)} to {d.anchor}" for d in pod.delays) for pod in pods]
    columns["BACKUP"] = [(pod.backup.node or Styled(output.NONE, output.WARN)) if pod.backup else None for pod in pods]
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    output.table(list(filled), zip(*filled.values(), strict=True))


def _variables(outcome: Outcome, *, wide: bool) -> None:
    jobs: defaultdict[JobKey | None, list[PlannedPod]] = defaultdict(list)
    for pod, job in zip(outcome.plan.pods, outcome.jobs, strict=True):
        if pod.env.keys() - _IN_TABLE:
            jobs[job].append(pod)
    for tasks in jobs.values():
        for pod in tasks if wide else tasks[:1]:
            others = "" if wide or len(tasks) == 1 else " (-o wide shows every pod's)"
            output.line()
            output.line(Styled(f"Variables of {pod.name}", bold=True), others, ":")
            for name, value in pod.env.items():
                if name not in _IN_TABLE:
                    output.line(f"  {name}=", value)


def _reasons(pods: list[PlannedPod]) -> None:
    named: defaultdict[str, list[str]] = defaultdict(list)
    for pod in pods:
        if reason := pod.reason or (pod.backup and pod.backup.reason):
            named[reason].append(pod.name)
    for reason, listed in named.items():
        output.line()
        output.line(Styled(some(listed), bold=True), ":")
        output.line("  ", reason)


def _evictions(outcome: Outcome) -> None:
    if evictions := outcome.plan.evictions:
        output.line()
        rows = ((f"{pod.namespace}/{pod.name}", pod.node, pod.replacement, pod.reason) for pod in evictions)
        output.table(("EVICTED", "FROM", "REPLACED ON", "WHY"), rows)
