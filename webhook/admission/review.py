"""The AdmissionReview envelope. Handlers return an Answer, or raise Refusal."""

import base64
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from webhook.cluster.client import ApiError
from webhook.model.meta import Json, Wire, typed
from webhook.model.refusal import Refusal

log = logging.getLogger(__name__)

# Longer than any message about a real object. The API server passes on only about 4,096 characters of warnings.
_MAX_TEXT = 1000
_MAX_WARNINGS = 50


class _Kind(Wire, frozen=True):
    kind: str = ""


class Request(Wire, frozen=True):
    uid: Annotated[str, msgspec.Meta(min_length=1)]
    kind: _Kind = _Kind()
    operation: str = "CREATE"
    namespace: str = ""
    sub_resource: str = ""
    dry_run: bool | None = False
    object: Json | None = None
    old_object: Json | None = None

    @property
    def object_kind(self) -> str:
        return self.kind.kind or str((self.object or {}).get("kind", ""))

    def in_namespace(self, raw: Json) -> Json:
        """Before 1.34 the object may come without its namespace."""
        meta = raw.get("metadata") or {}
        if not self.namespace or not isinstance(meta, dict):
            return raw
        return raw | {"metadata": meta | {"namespace": self.namespace}}


class Writer(Wire, frozen=True):
    """An entry of managedFields, which the API server fills in before it calls any webhook."""

    manager: str = ""
    operation: str = ""
    fields_v1: Json = {}


def writers(raw: Json) -> tuple[Writer, ...]:
    return typed((raw.get("metadata") or {}).get("managedFields") or (), tuple[Writer, ...])


class Review(Wire, frozen=True):
    api_version: Literal["admission.k8s.io/v1"]
    request: Request


@dataclass(frozen=True)
class Answer:
    patch: Sequence[Json] = ()
    warnings: Sequence[str] = ()


def respond(review: Review, handle: Callable[[Request], Answer], *, on_fault: Literal["deny", "allow"]) -> Json:
    try:
        response = _allowed(handle(review.request))
    except Refusal as refusal:
        response = _denied(400, str(refusal))
    except Exception as error:
        known = isinstance(error, ApiError)
        log.error("review %s failed: %s", review.request.uid, error, exc_info=not known)
        text = f"closeknit could not check this: {error if known else 'an internal error, which is in its log'}"
        response = _denied(500, text) if on_fault == "deny" else _allowed(Answer(warnings=[text]))
    return {
        "apiVersion": review.api_version,
        "kind": "AdmissionReview",
        "response": {"uid": review.request.uid} | response,
    }


def _allowed(answer: Answer) -> Json:
    response: Json = {"allowed": True}
    if answer.patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(answer.patch)).decode()}
    if answer.warnings:
        response["warnings"] = [_readable(warning) for warning in answer.warnings[:_MAX_WARNINGS]]
    return response


def _denied(code: int, message: str) -> Json:
    return {"allowed": False, "status": {"code": code, "message": _readable(message)}}


def _readable(text: str) -> str:
    """Shortens a message from the middle, to keep its cause and its fix. It can quote names that nobody has checked."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}...{text[-_MAX_TEXT // 2 :]}"
    return "".join(character if character.isprintable() else "?" for character in text)
