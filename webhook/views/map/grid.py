"""The heat map of delays, and the pods that are bound by them."""

from collections.abc import Sequence

from webhook.views.delays import BoundPod, Pair
from webhook.views.heat import SHADES, Heat, shade
from webhook.views.map.markup import Html, tag
from webhook.views.words import age, figure

MOST_COLUMNS = 64
_MOST_ROWS = 256
_MOST_FIGURES = 26  # beyond this many columns, a figure is in its cell's tooltip
_SHORT_TITLES = 110  # characters that fit across, unturned


def heat_map(heat: Heat) -> list[Html]:
    fine, rows = len(heat.columns) > _MOST_FIGURES, heat.rows[:_MOST_ROWS]
    header = tag("tr", tag("th"), *(tag("th", tag("span", name)) for name in heat.columns))
    itself = tag("td", "" if fine else "0", kind="s0") if heat.level == "node" else None

    def cell(row: str, column: str) -> Html:
        return itself if itself and row == column else _cell(heat.cell(row, column), not fine)

    body = (tag("tr", tag("th", row), *(cell(row, column) for column in heat.columns)) for row in rows)
    kind = "fine" if fine else "short" if sum(map(len, heat.columns)) <= _SHORT_TITLES else ""
    steps = [*(f"\N{LESS-THAN OR EQUAL TO} {limit:g}" for limit in SHADES), f"> {SHADES[-1]:g} ms"]
    text = "Round trips in ms" + (
        "" if heat.level == "node" else f", the worst known from {heat.level} to {heat.level}"
    )
    text += ". Point at a cell for its source and age. A grey cell is unknown."
    if heat.left_out or len(rows) < len(heat.rows):
        text += f" Of {len(heat.rows)}, {len(rows)} rows and {len(heat.columns)} columns are shown."
    return [
        tag("p", text),
        tag("div", *(tag("span", tag("i", kind=f"s{n}"), step) for n, step in enumerate(steps)), kind="keys"),
        tag("div", tag("table", tag("thead", header), tag("tbody", *body), kind=kind), kind="scroll"),
    ]


def bound_list(pods: Sequence[BoundPod]) -> Html:
    def row(pod: BoundPod) -> Html:
        delays = ", ".join("unknown" if bound.ms is None else f"{figure(bound.ms)} ms" for bound in pod.bounds)
        broken = any(bound.is_broken for bound in pod.bounds)
        runs = pod.node and not pod.replacement
        return tag(
            "tr",
            tag("td", f"{pod.namespace}/{pod.name}"),
            tag("td", f"{pod.node} (lost)", kind="lost") if pod.replacement else tag("td", pod.node or "none yet"),
            tag("td", ", ".join(bound.bound for bound in pod.bounds)),
            tag("td", f"{delays} (broken)", kind="lost") if broken else tag("td", delays if runs else ""),
            tag("td", pod.backup_node or pod.backup or ""),
            tag("td", pod.trouble),
        )

    header = tag("tr", *(tag("th", title) for title in ("Pod", "Node", "Bound", "Delay", "Backup room", "Reason")))
    return tag("div", tag("table", tag("thead", header), tag("tbody", *map(row, pods)), kind="list"), kind="scroll")


def _cell(pair: Pair | None, with_figure: bool) -> Html:
    if pair is None:
        return tag("td")
    when = "" if pair.age_seconds is None else f", {age(pair.age_seconds)} ago"
    about = f"{pair.nodes[0]} to {pair.nodes[1]}: "
    if pair.ms is None:
        return tag("td", "\N{MULTIPLICATION SIGN}", kind="lost", title=f"{about}{pair.source}{when}")
    text = figure(pair.ms) if with_figure else ""
    return tag("td", text, kind=f"s{shade(pair.ms)}", title=f"{about}{pair.ms:.10g} ms ({pair.source}{when})")
