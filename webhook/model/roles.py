"""The roles, in the order of their ranks, and the `roles` annotation."""

from webhook.model import keys, names
from webhook.model.refusal import bad_value

CHIEF, WORKER, PS, EVALUATOR = ROLES = ("chief", "worker", "ps", "evaluator")
SINGLE_ROLES = (CHIEF, EVALUATOR)

# Each role with its count, in the order of ROLES. None leaves the count to the role's one workload.
Roles = tuple[tuple[str, int | None], ...]

_FORM = "roles with optional counts, such as chief,worker=4,ps=2"


def role_named(key: str, text: str) -> str:
    role = _canonical(text)
    if role not in ROLES:
        raise bad_value(key, text, "chief, worker, ps or evaluator")
    return role


def parse_roles(text: str) -> Roles:
    counts: dict[str, int | None] = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, number = part.partition("=")
        role = _canonical(name)
        default = 1 if role in SINGLE_ROLES else None
        count = names.whole_number(number) if equals else default
        if role not in ROLES or (equals and count is None):
            raise bad_value(keys.ROLES, text, f"{_FORM}; the roles are chief, worker, ps and evaluator")
        if role in counts:
            raise bad_value(keys.ROLES, text, f"{role} to be listed once")
        if role in SINGLE_ROLES and count not in (0, 1):
            raise bad_value(keys.ROLES, text, f"one {role} at most")
        counts[role] = count
    if not counts:
        raise bad_value(keys.ROLES, text, _FORM)
    return tuple((role, counts[role]) for role in ROLES if role in counts)


def written(roles: Roles) -> str:
    return ",".join(
        role if count is None or (role in SINGLE_ROLES and count) else f"{role}={count}" for role, count in roles
    )


def _canonical(text: str) -> str:
    role = text.strip().lower()
    return CHIEF if role in ("master", "leader", "head") else role
