"""Evaluates the CEL selectors of classes and claims. They are tenants' text, so the work is bounded.

The library has no limit on cost. So an expression may call only functions that neither loop nor make their input
grow, and it is evaluated only so many times.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from webhook.model.quantity import NANO, nanos
from webhook.placement.devices.objects import DeviceInfo, Value, Version

if TYPE_CHECKING:
    from cel_expr_python import cel

_MAX_LENGTH = 2048
_MAX_BINDS = 2  # each can multiply the size of a value
_BUDGET = 250_000  # characters evaluated, over all devices
_MIN_COST = 50  # in characters, of evaluating any expression
_REPETITION_COST = 100  # times as much for a pattern such as .{500}, which is slow to compile
# A Unicode class such as \pL takes milliseconds to compile, at every evaluation. Other escapes could spell one.
_COSTLY_ESCAPE = re.compile(r"\\[^\\dDsSwWb.+*?^$|/()\[\]{}-]")
_CALL = re.compile(r"\b(\w+)(?:\s|//.*\n)*+\(")
_FUNCTIONS = frozenset(
    {
        *("has", "in", "size", "int", "string", "bind", "orValue", "hasValue", "value"),
        *("contains", "startsWith", "endsWith", "matches", "lowerAscii", "upperAscii"),
        *("quantity", "semver", "compareTo", "isGreaterThan", "isLessThan", "major", "minor", "patch"),
    }
)
_DOMAIN = re.compile(r"""\[\s*["']([\w.-]+)["']\s*\]""")
_SEMVER = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})\.([0-9]{1,18})(?:-([^+]+))?(?:\+.+)?")


class Selector:
    """All the expressions of one request or class. They share one budget."""

    def __init__(self, *expressions: str) -> None:
        self._expressions = [expression for expression in expressions if is_bounded(expression)]
        self._text = text = "\n".join(self._expressions)
        if len(text) > _MAX_LENGTH:
            self._expressions, self._text = [], ""
        self._is_partial = len(self._expressions) < len(expressions)
        self._reads: dict[str, bool] = {}  # by the name of an attribute or a capacity
        self._answers: dict[object, bool | None] = {}
        is_slow = "matches" in text and "{" in text
        length = sum(max(len(expression), _MIN_COST) for expression in self._expressions)
        self._max_answers = max(1, _BUDGET // (max(length, 1) * (_REPETITION_COST if is_slow else 1)))

    def matches(self, device: DeviceInfo) -> bool | None:
        """None if that cannot be known. Devices that differ only in what no expression names share an answer."""
        attributes, capacity = self._read(device.attributes), self._read(device.capacity)
        key = device.id[0], device.is_shareable, attributes, capacity
        if key not in self._answers:
            if len(self._answers) >= self._max_answers:
                return None
            self._answers[key] = self._evaluate(device, dict(attributes), dict(capacity))
        return self._answers[key]

    def _read(self, values: Mapping[str, Value]) -> tuple[tuple[str, Value], ...]:
        for name in values.keys() - self._reads.keys():
            self._reads[name] = name.rpartition("/")[2] in self._text
        return tuple([item for item in values.items() if self._reads[item[0]]])

    def _evaluate(self, device: DeviceInfo, attributes: dict[str, Value], capacity: dict[str, Value]) -> bool | None:
        driver = device.id[0]
        try:
            variable = {
                "driver": driver,
                "allowMultipleAllocations": device.is_shareable,
                "attributes": self._by_domain(driver, attributes, device.attributes),
                "capacity": self._by_domain(driver, capacity, device.capacity),
            }
        except ValueError:
            return None
        answers = [_run(program, variable) for program in self._programs]
        if False in answers:
            return False
        return None if self._is_partial or None in answers else True

    def _by_domain(self, driver: str, read: Mapping[str, Value], given: Mapping[str, Value]) -> dict[str, Any]:
        """Kubernetes reads a domain that the device lacks as empty."""
        domains: dict[str, Any] = {domain: {} for domain in _DOMAIN.findall(self._text)}
        for qualified in given:
            domain, _, name = qualified.rpartition("/")
            values = domains.setdefault(domain or driver, {})
            if (value := read.get(qualified)) is not None:
                values[name] = _semver(value.text) if isinstance(value, Version) else value
        return domains

    @cached_property
    def _programs(self) -> "list[cel.Expression | None]":
        return list(map(_compile, self._expressions))


def _compile(expression: str) -> "cel.Expression | None":
    try:
        return _environment().compile(expression)
    except RuntimeError:
        return None


def _run(program: "cel.Expression | None", device: Mapping[str, object]) -> bool | None:
    try:
        answer = program.eval(data={"device": device}).value() if program else None
    except (RuntimeError, ValueError):
        return None
    return answer if isinstance(answer, bool) else None


def is_bounded(expression: str) -> bool:
    if len(expression) > _MAX_LENGTH:
        return False
    calls = _CALL.findall(expression)
    if "matches" in calls and _COSTLY_ESCAPE.search(expression):
        return False
    binds = calls.count("bind")
    return _FUNCTIONS.issuperset(calls) and binds <= _MAX_BINDS and not (binds and "+" in expression)


def _semver(text: str) -> list[int | str]:
    match = _SEMVER.fullmatch(text)
    if match is None:
        raise ValueError("not a semantic version")
    return [int(match[1]), int(match[2]), int(match[3]), match[4] or ""]


def _compare(one: Any, other: Any) -> int:
    """Two quantities, or two versions."""
    if isinstance(one, list):
        one, other = _precedence(one), _precedence(other)
    return int(one > other) - int(one < other)


def _precedence(version: list[Any]) -> object:
    """A pre-release comes before its release. In its name, numbers come before words."""
    parts = [(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in version[3].split(".")]
    return version[:3], not version[3], parts


@cache
def _environment() -> "cel.Env":
    # The library costs memory and time to load, which a cluster with no devices need not pay.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    whole, truth, quantity, version = cel.Type.INT, cel.Type.BOOL, cel.Type.DOUBLE, cel.Type.LIST

    def parser(name: str, result: cel.Type, run: Callable[..., object]) -> cel.FunctionDecl:
        return cel.FunctionDecl(name, [cel.Overload(name, result, [cel.Type.STRING], impl=run)])

    def method(
        name: str, result: cel.Type, forms: list[list[cel.Type]], run: Callable[..., object]
    ) -> cel.FunctionDecl:
        overloads = [
            cel.Overload(f"{name}{n}", result, takes, is_member=True, impl=run) for n, takes in enumerate(forms)
        ]
        return cel.FunctionDecl(name, overloads)

    pairs = [[quantity, quantity], [version, version]]
    return cel.NewEnv(
        variables={"device": cel.Type.DYN},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[
            parser("quantity", quantity, lambda written: nanos(written) / NANO),
            parser("semver", version, _semver),
            method("compareTo", whole, pairs, _compare),
            method("isGreaterThan", truth, pairs, lambda one, other: _compare(one, other) > 0),
            method("isLessThan", truth, pairs, lambda one, other: _compare(one, other) < 0),
            method("major", whole, [[version]], itemgetter(0)),
            method("minor", whole, [[version]], itemgetter(1)),
            method("patch", whole, [[version]], itemgetter(2)),
        ],
    )
