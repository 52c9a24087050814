"""Finds keys that were meant for closeknit but would be ignored."""

from difflib import get_close_matches

from webhook.model import keys
from webhook.model.meta import Meta
from webhook.model.refusal import Refusal

_USER_KEYS = (*keys.USER_LABELS, *keys.USER_ANNOTATIONS)


def check_keys(meta: Meta) -> None:
    for key in meta.labels:
        if key in keys.USER_ANNOTATIONS:
            raise Refusal(f"{key} is an annotation, not a label: move it to metadata.annotations")
        _check_known(key)
    for key in meta.annotations:
        if key in keys.USER_LABELS:
            raise Refusal(f"{key} is a label, not an annotation: move it to metadata.labels")
        if key not in keys.OWN_ANNOTATIONS:
            _check_known(key)


def check_template(meta: Meta) -> None:
    check_keys(meta)
    for key in keys.OWN_ANNOTATIONS:
        if key in meta.annotations:
            raise Refusal(f"{key} is for closeknit to set on each pod: remove it from the pod template")


def check_wrapper(wrapper: Meta, template: Meta) -> None:
    """A workload may repeat its template's keys, as kustomize makes it do, but only the template's count."""
    check_keys(wrapper)
    for key in closeknit_keys(wrapper):
        if key in _USER_KEYS and key not in template.labels and key not in template.annotations:
            raise Refusal(f"{key} has no effect on the workload itself: move it to the pod template's metadata")


def closeknit_keys(meta: Meta) -> list[str]:
    return sorted(key for key in (*meta.labels, *meta.annotations) if key.lower().startswith("closeknit"))


def _check_known(key: str) -> None:
    if key in _USER_KEYS or not key.lower().startswith("close"):
        return
    prefix, _, name = key.lower().rpartition("/")
    known = [known.removeprefix(keys.PREFIX) for known in _USER_KEYS]
    guesses = get_close_matches(name, known, n=1)
    near_prefix = get_close_matches(prefix + "/", [keys.PREFIX], cutoff=0.8)
    if guesses and near_prefix:
        raise Refusal(f"{key} is not a closeknit key: did you mean {keys.PREFIX}{guesses[0]}?")
    if key.lower().startswith(keys.PREFIX):
        raise Refusal(f"{key} is not a closeknit key: expected {keys.PREFIX} and one of {', '.join(known)}")
