"""Finds keys that were meant for closeknit but would be ignored."""

import re
from difflib import get_close_matches
from functools import lru_cache

from webhook.model import keys
from webhook.model.meta import Meta
from webhook.model.refusal import Refusal, quoted

MAX_SEARCHED_KEYS = 1000  # a look-alike costs about 0.1 ms, and an object can hold 100,000
_USER_KEYS = (*keys.USER_LABELS, *keys.USER_ANNOTATIONS)
_OWN_KEYS = frozenset((keys.JOB_ID, *keys.OWN_ANNOTATIONS))
_KNOWN_ANNOTATIONS = frozenset((*keys.USER_ANNOTATIONS, *keys.OWN_ANNOTATIONS, *keys.WORKLOAD_ANNOTATIONS))
_LONGEST_KEY = 253 + 1 + 63  # the API server refuses a longer one itself
_WRONG_SEPARATOR = re.compile(r"^closeknit\.io[-_.](?!.*/)")


def check_keys(*metas: Meta) -> None:
    """Takes all the metadata of one object together, so that the search for look-alikes has one bound."""
    unknown: dict[str, tuple[str, ...]] = {}
    for meta in metas:
        for key in meta.labels:
            if key in keys.USER_ANNOTATIONS:
                raise Refusal(f"{key} is an annotation, not a label: move it to metadata.annotations")
            if key not in keys.USER_LABELS and key != keys.JOB_ID:
                unknown[key] = keys.USER_LABELS
        for key in meta.annotations:
            if key in keys.USER_LABELS:
                raise Refusal(f"{key} is a label, not an annotation: move it to metadata.labels")
            if key not in _KNOWN_ANNOTATIONS and not key.startswith(keys.VALUE_PREFIX):
                unknown[key] = keys.USER_ANNOTATIONS
    for position, (key, of_its_kind) in enumerate(unknown.items()):
        is_searched = position < MAX_SEARCHED_KEYS or key.startswith(keys.PREFIX)
        if is_searched and len(key) <= _LONGEST_KEY and (fault := _misspelling(key, of_its_kind)):
            raise Refusal(f"{key} is not a closeknit key: {fault}")


def check_template(meta: Meta) -> None:
    for key in (*meta.labels, *meta.annotations):
        if key in _OWN_KEYS or key.startswith(keys.VALUE_PREFIX):
            raise Refusal(f"{key} is for closeknit to set on each pod: remove it from the pod template")


def check_wrapper(wrapper: Meta, template: Meta) -> list[str]:
    """Returns warnings. A workload may repeat its template's keys, as with kustomize, but only the template's count."""
    outer, inner = user_values(wrapper), user_values(template)
    for key in outer:
        if key not in inner:
            raise Refusal(f"{key} has no effect on the workload itself: move it to the pod template's metadata")
    return [
        f"{key}: {quoted(outer[key])} on the workload has no effect: its pod template says {quoted(inner[key])}"
        for key in outer
        if outer[key] != inner[key]
    ]


def closeknit_keys(meta: Meta) -> list[str]:
    given = (key for key in (*meta.labels, *meta.annotations) if key not in keys.WORKLOAD_ANNOTATIONS)
    return sorted(key for key in given if key.lower().startswith("closeknit"))


def user_values(meta: Meta) -> dict[str, str]:
    return {key: values[key] for key in _USER_KEYS for values in (meta.labels, meta.annotations) if key in values}


@lru_cache(maxsize=1024)  # every pod of a burst has the same keys
def _misspelling(key: str, of_its_kind: tuple[str, ...]) -> str | None:
    prefix, slash, name = _WRONG_SEPARATOR.sub(keys.PREFIX, key.lower()).rpartition("/")
    if not get_close_matches(prefix + slash, [keys.PREFIX], cutoff=0.85):
        return None
    # "rols" is `role` among labels, and `roles` among annotations.
    for candidates, cutoff in ((of_its_kind, 0.75), (_USER_KEYS, 0.6)):
        if guesses := get_close_matches(name, _names(candidates), n=1, cutoff=cutoff):
            return f"did you mean {keys.PREFIX}{guesses[0]}?"
    if prefix + slash == keys.PREFIX:
        return f"expected {keys.PREFIX} and one of {', '.join(_names(_USER_KEYS))}"
    return None


def _names(known: tuple[str, ...]) -> list[str]:
    return [key.removeprefix(keys.PREFIX) for key in known]
