"""HTML in which a string is text unless it was made here."""

from html import escape
from typing import NamedTuple


class Html(NamedTuple):
    source: str


def tag(name: str, *children: Html | str, kind: str = "", title: str = "", style: str = "") -> Html:
    attributes = (("class", kind), ("title", title), ("style", style))
    opening = "".join(f' {key}="{escape(value)}"' for key, value in attributes if value)
    inside = "".join(child.source if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{opening}>{inside}</{name}>")
