"""One JSON object a line, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime

# The text of any other unexpected error may quote the value at fault, which could be a pod's variable or a key.
_QUOTES_NO_VALUE = (AttributeError, ImportError, NameError, OSError, TypeError)

_level = logging.INFO


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        error = record.exc_info[1] if record.exc_info else None
        if error is None:
            return json.dumps(entry | {"message": record.getMessage()})
        summary = repr(error) if isinstance(error, _QUOTES_NO_VALUE) else type(error).__name__
        if isinstance(record.args, tuple):
            record.args = tuple(summary if argument is error else argument for argument in record.args)
        stack = "".join(["Traceback:\n", *traceback.format_tb(error.__traceback__), summary])
        return json.dumps(entry | {"message": record.getMessage(), "stack": stack})


def set_level(name: str) -> None:
    """Takes effect when the server starts."""
    global _level
    _level = logging.getLevelNamesMapping()[name.upper()]


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setLevel(_level)  # gunicorn's logger has a level of its own
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=_level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("gunicorn.error").handlers = [handler]
    # Callers log a failure themselves. The debug lines give each API call's path and status, and no header or body.
    logging.getLogger("urllib3").setLevel(logging.DEBUG if _level == logging.DEBUG else logging.ERROR)
