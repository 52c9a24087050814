"""The one error for input that its author has to change."""


class Refusal(Exception):  # noqa: N818
    """Its text is shown to the user as it stands, so it names the cause and the fix."""


def quoted(value: str) -> str:
    """A user's text, safe and short enough for a message."""
    return repr(value if len(value) <= 80 else value[:77] + "...")


def bad_value(key: str, value: str, expected: str) -> Refusal:
    return Refusal(f"{key}: {quoted(value)} is not valid: expected {expected}")
