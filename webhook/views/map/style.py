"""The map's style sheet."""

from colorsys import hls_to_rgb

_SHADES = ("#dcecf7", "#aed4ea", "#b5e0cd", "#dbeeb0", "#fbf0a6", "#fdd184", "#f9a36b", "#ee7466")
_JOBS = ("#2b6fd6", "#e8781a", "#1f9d6b", "#c43d8f", "#7a55c9", "#d9b310", "#17a8c4", "#94552d", "#86b52a", "#f291b5")

_SHEET = """
* { box-sizing: border-box }
body { margin: 0; padding: 20px 24px; font: 14px/1.4 system-ui, sans-serif; color: #1d2530; background: #fff }
h1 { margin: 0; font-size: 20px }
h2 { margin: 18px 0 6px; font-size: 16px }
p { margin: 4px 0; color: #566170; overflow-wrap: anywhere }
.note { color: #8a5200 }
.keys { display: flex; flex-wrap: wrap; gap: 2px 16px; margin: 6px 0 10px; font-size: 13px }
.keys span { cursor: default; overflow-wrap: anywhere }
.keys i { display: inline-block; width: 12px; height: 12px; margin: 0 5px -1px 0; border-radius: 2px }
small { color: #566170; font-size: 11px; font-weight: 400 }
.inside { display: flex; flex-wrap: wrap; gap: 8px; align-items: flex-start }
.domain { min-width: 0; padding: 5px 8px 8px; border: 1px solid #ccd3dc; border-radius: 6px; background: #5b708a0a }
.domain h3 { margin: 0 0 4px; font-size: 13px; overflow-wrap: anywhere }
.nodes { display: grid; gap: 4px; grid-template-columns: repeat(var(--across), max-content) }
.node { width: 128px; font-size: 12px; overflow-wrap: anywhere }
.bar { display: flex; height: 14px; overflow: hidden; border-radius: 2px; background: #fff; outline: 1px solid #b4bdc9;
  outline-offset: -1px }
i { background: var(--colour); print-color-adjust: exact }
.other { --colour: #b9c1cc }
.free { --colour: #fff; outline: 1px solid #b4bdc9; outline-offset: -1px }
.backup { --colour: repeating-linear-gradient(135deg, #566170 0 2px, #fff 2px 5px) }
.held { --colour: repeating-linear-gradient(45deg, #c77700 0 2px, #fff 2px 5px) }
.down, .cordoned { color: #b3261e }
.down .bar, i.down { outline: 3px solid #b3261e; outline-offset: -3px }
.cordoned .bar, i.cordoned { outline: 2px dotted #b3261e; outline-offset: -2px }
.dense .inside { gap: 5px }
.dense .domain { padding: 3px 5px 5px }
.dense .domain h3 { margin-bottom: 2px; font-size: 11px }
.dense h3:not(:has(+ * .domain)) { max-width: 120px; overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.dense .nodes { gap: 2px }
.dense .node, .dense .bar { width: 14px }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 12px; font-variant-numeric: tabular-nums }
th { padding: 0 8px 0 0; font-weight: 500; text-align: right; white-space: nowrap }
thead th { padding: 0 0 4px; text-align: center; vertical-align: bottom }
thead span { writing-mode: vertical-rl; rotate: 180deg }
td { min-width: 36px; height: 22px; border: 1px solid #fff; text-align: center; background: var(--colour, #f3f5f8);
  print-color-adjust: exact }
td.lost { color: #b3261e }
.short thead span { writing-mode: initial; rotate: none; padding: 0 5px; white-space: nowrap }
.fine { font-size: 10px; line-height: 1.2 }
.fine td { min-width: 15px; height: 15px }
.list th, .list td { padding: 2px 18px 2px 0; height: auto; text-align: left; background: none }
"""


def sheet(jobs: int) -> str:
    """Pointing at a job in the key fades all the others."""
    rules = [f".s{shade} {{ --colour: {colour} }}" for shade, colour in enumerate(_SHADES)]
    for job in range(jobs):
        rules.append(f".j{job} {{ --colour: {_colour(job)} }}")
        rules.append(f".keys:has(span:hover .j{job}) ~ * .bar i:not(.j{job}) {{ opacity: .12 }}")
    return _SHEET + "\n".join(rules)


def _colour(job: int) -> str:
    if job < len(_JOBS):
        return _JOBS[job]
    # Steps of the golden angle keep any number of hues apart.
    parts = hls_to_rgb(job * 0.381966 % 1, (0.36, 0.52, 0.68)[job % 3], 0.62)
    return "#" + "".join(f"{round(part * 255):02x}" for part in parts)
