"""Kubernetes' rules for names, and ours for numbers."""

import hashlib
import re

LONGEST_LABEL = 63
LONGEST_NAME = 253
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")


def whole_number(text: str) -> int | None:
    """Stricter than int(), which takes signs, underscores and other scripts' digits."""
    digits = text.strip()
    return int(digits) if re.fullmatch("[0-9]{1,10}", digits) else None


def digest(value: object, length: int = 16) -> str:
    """For the names of stored objects, so the value's repr must be the same in every process."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]


def stem(text: str, length: int) -> str:
    """As much of any name as can begin a Service's."""
    plain = re.sub("[^a-z0-9]+", "-", text[:length].lower()).strip("-")
    return plain if plain[:1].isalpha() else f"job-{plain}"[:length].rstrip("-")


def is_dns_name(text: str) -> bool:
    return len(text) <= LONGEST_NAME and _DNS_NAME.fullmatch(text) is not None


def is_object_name(text: str) -> bool:
    """Whether an object of any kind could have this name. Most kinds also want a DNS name."""
    is_one_segment = text not in ("", ".", "..") and "/" not in text and "%" not in text
    return len(text) <= LONGEST_NAME and is_one_segment and text.isprintable()


def is_service_name(text: str) -> bool:
    return len(text) <= LONGEST_LABEL and is_dns_name(text) and "." not in text and text[0].isalpha()


def is_label_value(text: str) -> bool:
    return len(text) <= LONGEST_LABEL and _LABEL_VALUE.fullmatch(text) is not None


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return is_label_value(name) and (not slash or is_dns_name(prefix))
