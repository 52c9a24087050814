"""What a pod's labels and annotations ask of closeknit."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeVar

from webhook.model import bounds, keys, names, roles
from webhook.model.bounds import Bound
from webhook.model.frameworks import DEFAULT, FRAMEWORKS, framework_name
from webhook.model.limits import check_limits
from webhook.model.pods import Container, Pod
from webhook.model.refusal import Refusal, bad_value
from webhook.model.resources import Resources
from webhook.model.roles import Roles

T = TypeVar("T")

NAMED_LEVELS = ("region", "zone", "block", "rack", "machine", "node")
DEFAULT_FAILOVER_AFTER = 20  # seconds
_LONGEST_RUN = 253
_FLAGS = {"true": True, "false": False}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION = re.compile("".join(rf"(?:([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?){unit})?" for unit in _SECONDS))


@dataclass(frozen=True, slots=True)
class Intent:
    job: str | None = None
    framework: str = DEFAULT
    role: str = roles.WORKER
    roles: Roles | None = None
    first_index: int = 0
    port: int | None = None
    service: str | None = None
    containers: tuple[str, ...] | None = None
    within: str | None = None
    group_within: str | None = None
    group_size: int | None = None
    all_or_nothing: bool = True
    restart: str | None = None  # None leaves it to the framework and the kind of workload
    has_attempt: bool = False
    max_restarts: int | None = None
    ends_with: str | None = None
    bounds: tuple[Bound, ...] = ()
    backup: bool | None = None
    movable: bool = True
    move_after: float | None = None  # seconds, as is the next
    failover_after: int | None = None  # None leaves the pod on a failed node until its tolerations run out

    @property
    def restarts_job(self) -> bool:
        """A pod shows by its attempt that the default came to that."""
        return self.restart == "job" or self.has_attempt

    @property
    def anchored(self) -> tuple[Bound, ...]:
        return tuple(bound for bound in self.bounds if bound.kind != bounds.PEERS)

    @property
    def peers(self) -> int | None:
        return min((bound.limit for bound in self.bounds if bound.kind == bounds.PEERS), default=None)

    def wants_backup(self, request: Resources) -> bool:
        """Off by default for a pod with an extended resource, because an idle GPU is too costly to reserve."""
        if self.job is not None or not self.bounds:
            return False
        return not any("/" in resource for resource in request) if self.backup is None else self.backup


@dataclass(frozen=True, slots=True)
class _Reader:
    annotations: Mapping[str, str]

    def __call__(self, key: str, parse: Callable[[str, str], T]) -> T | None:
        return parse(key, self.annotations[key]) if key in self.annotations else None


def intent_of(pod: Pod) -> Intent:
    """Raises Refusal for a value that is malformed or would have no effect, and for rules beyond the limits."""
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    if pod.spec.scheduler_name == keys.SCHEDULER:
        check_limits(pod.spec)

    read = _Reader(annotations)
    limits = read(keys.MAX_DELAY, lambda _, text: bounds.from_annotation(text)) or ()
    if reads_edge_labels(pod):
        limits += bounds.from_labels(labels)
    job = labels.get(keys.JOB)
    backup, movable = read(keys.BACKUP, _flag), read(keys.MOVABLE, _flag)
    for key, value in ((keys.BACKUP, backup), (keys.MOVABLE, movable)):
        if value and job is not None:
            raise Refusal(f'{key}: "true" has no effect on a task of a job, which cannot restart alone: remove it')
        if value is not None and not limits:
            raise Refusal(f"{key} has no effect without a delay bound, such as {keys.MAX_DELAY}")
    move_after = read(keys.MOVE_AFTER, _duration)
    if move_after is not None:
        _check_move_after(job, limits, movable)

    if job is None:
        if any(bound.kind == bounds.PEERS for bound in limits):
            raise Refusal(f"{keys.MAX_DELAY}: peers has no effect without the label {keys.JOB}")
        for key in (keys.ROLE, *keys.JOB_ANNOTATIONS):
            if key in labels or key in annotations:
                raise Refusal(f"{key} has no effect without the label {keys.JOB}")
        return Intent(
            bounds=limits,
            backup=backup,
            movable=movable is not False,
            move_after=move_after,
            failover_after=names.whole_number(annotations.get(keys.FAILOVER_AFTER, "")),
        )
    return _task_intent(pod, job, limits)


def _check_move_after(job: str | None, limits: tuple[Bound, ...], movable: bool | None) -> None:
    if job is not None:
        raise Refusal(f"{keys.MOVE_AFTER} has no effect on a task of a job, which cannot restart alone: remove it")
    if not limits:
        raise Refusal(f"{keys.MOVE_AFTER} has no effect without a delay bound, such as {keys.MAX_DELAY}")
    if movable is False:
        raise Refusal(f'{keys.MOVE_AFTER} has no effect with {keys.MOVABLE}: "false": remove one or the other')


def _task_intent(pod: Pod, job: str, limits: tuple[Bound, ...]) -> Intent:
    annotations = pod.metadata.annotations
    read = _Reader(annotations)
    if job and not names.is_label_value(job):
        raise bad_value(keys.JOB, job, 'a name of up to 63 letters, digits and hyphens, or "" for the workload\'s own')
    read(keys.RUN, _run)
    if keys.GROUP_SIZE in annotations and keys.GROUP_WITHIN not in annotations:
        raise Refusal(f"{keys.GROUP_SIZE} has no effect without {keys.GROUP_WITHIN}")
    framework = framework_name(annotations)
    if framework not in FRAMEWORKS:
        raise bad_value(keys.FRAMEWORK, annotations[keys.FRAMEWORK], f"one of {', '.join(FRAMEWORKS)}")
    intent = Intent(
        job=job,
        framework=framework,
        role=_role(pod),
        roles=read(keys.ROLES, lambda _, text: roles.parse_roles(text)),
        first_index=read(keys.FIRST_INDEX, _index) or 0,
        port=read(keys.PORT, _port),
        service=read(keys.SERVICE, _service),
        containers=read(keys.CONTAINERS, _containers),
        within=read(keys.WITHIN, _level),
        group_within=read(keys.GROUP_WITHIN, _level),
        group_size=read(keys.GROUP_SIZE, _size),
        all_or_nothing=read(keys.ALL_OR_NOTHING, _flag) is not False,
        restart=_restart(annotations, framework),
        has_attempt=keys.ATTEMPT in annotations,
        max_restarts=read(keys.MAX_RESTARTS, _index),
        ends_with=read(keys.ENDS_WITH, roles.role_named),
        bounds=limits,
    )
    _check_roles(intent)
    return intent


def all_or_nothing(pod: Pod) -> bool | None:
    """What the annotation says. None if it is absent, or malformed, which `intent_of` refuses."""
    return _as_flag(pod.metadata.annotations.get(keys.ALL_OR_NOTHING, ""))


def reads_edge_labels(pod: Pod) -> bool:
    """Whether a routed pod's `delay_` labels are bounds: only if it named our scheduler itself."""
    return pod.spec.scheduler_name == keys.SCHEDULER and keys.ROUTED not in pod.metadata.annotations


def check_irreplaceable(pod: Pod) -> None:
    """For a pod that no controller would replace on another node."""
    for key in (keys.BACKUP, keys.MOVABLE):
        if key in pod.metadata.annotations and _flag(key, pod.metadata.annotations[key]):
            raise Refusal(
                f'{key}: "true" has no effect on a pod that no controller would replace on another node: '
                "use a Deployment or a StatefulSet, or remove it"
            )


def own_containers(pod: Pod) -> tuple[Container, ...]:
    """The containers of a template, or those that a pod had when closeknit first saw it."""
    recorded = pod.metadata.annotations.get(keys.OWN_CONTAINERS, "").split(",")
    return tuple(container for container in pod.spec.containers if container.name in recorded) or pod.spec.containers


def meant_level(within: str) -> str | None:
    """The level that `within` may be a misspelling of. Any word is a valid label key, so this cannot be a refusal."""
    if within in NAMED_LEVELS or "/" in within:
        return None
    word = within.lower()
    return "node" if word in ("host", "hostname") else next(iter(get_close_matches(word, NAMED_LEVELS, 1, 0.75)), None)


def _role(pod: Pod) -> str:
    if keys.ROLE in pod.metadata.labels:
        return roles.role_named(keys.ROLE, pod.metadata.labels[keys.ROLE])
    variables = (container.variable("POD_TASK") for container in own_containers(pod))
    named = {roles.role_named("POD_TASK", variable.value) for variable in variables if variable and variable.value}
    if len(named) > 1:
        raise Refusal(f"the containers' POD_TASK values differ ({', '.join(sorted(named))}): set the label {keys.ROLE}")
    return named.pop() if named else roles.WORKER


def _as_flag(text: str) -> bool | None:
    return _FLAGS.get(text.strip().lower())


def _flag(key: str, text: str) -> bool:
    if (flag := _as_flag(text)) is None:
        raise bad_value(key, text, '"true" or "false"')
    return flag


def _duration(key: str, text: str) -> float:
    """In seconds."""
    match = _DURATION.fullmatch(text.strip().lower())
    if match is None or not match[0]:
        raise bad_value(key, text, "a duration with its unit, such as 60s, 5m or 1m30s")
    return sum(float(number) * unit for number, unit in zip(match.groups("0"), _SECONDS.values(), strict=True))


def _index(key: str, text: str) -> int:
    if (number := names.whole_number(text)) is None:
        raise bad_value(key, text, "a whole number, 0 or more")
    return number


def _size(key: str, text: str) -> int:
    if not (number := names.whole_number(text)):
        raise bad_value(key, text, "a whole number, 1 or more")
    return number


def _restart(annotations: Mapping[str, str], framework: str) -> str | None:
    if keys.RESTART not in annotations and keys.MAX_RESTARTS not in annotations:
        return None
    unit = annotations.get(keys.RESTART, "job" if FRAMEWORKS[framework].restarts_job else "task").strip().lower()
    if unit not in ("job", "task"):
        raise bad_value(keys.RESTART, annotations[keys.RESTART], "job or task")
    if unit == "task" and keys.MAX_RESTARTS in annotations:
        raise Refusal(f"{keys.MAX_RESTARTS} has no effect without {keys.RESTART}: job")
    return unit


def _check_roles(intent: Intent) -> None:
    known = FRAMEWORKS[intent.framework].roles
    for role in (intent.role, *(role for role, count in intent.roles or () if count != 0)):
        if role not in known:
            raise Refusal(f"{keys.FRAMEWORK}: {intent.framework} has no role {role}: its roles are {', '.join(known)}")


def _run(key: str, text: str) -> str:
    if not (text.strip() and len(text) <= _LONGEST_RUN and text.isprintable()):
        raise bad_value(key, text, f"one line of 1 to {_LONGEST_RUN} characters, such as a date or a pipeline's ID")
    return text


def _port(key: str, text: str) -> int:
    if (number := names.whole_number(text)) is None or not 1 <= number <= 65535:
        raise bad_value(key, text, "a port number from 1 to 65535")
    return number


def _service(key: str, text: str) -> str:
    name = text.strip().lower()
    if not names.is_service_name(name):
        raise bad_value(key, text, "the name of a Service in the pod's namespace, with no port or domain")
    return name


def _containers(key: str, text: str) -> tuple[str, ...]:
    listed = tuple(name.strip().lower() for name in text.split(",") if name.strip())
    if not listed or not all(map(names.is_dns_name, listed)):
        raise bad_value(key, text, "container names, separated by commas")
    return listed


def _level(key: str, text: str) -> str:
    level = text.strip()
    if level.lower() in NAMED_LEVELS:
        return level.lower()
    if not names.is_label_key(level):
        raise bad_value(key, text, f"{', '.join(NAMED_LEVELS)} or a node label key")
    return level
