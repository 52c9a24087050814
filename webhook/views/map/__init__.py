"""The cluster as one HTML page, which has no script and loads nothing."""

from datetime import UTC, datetime

from webhook.inspection.state import ClusterState
from webhook.model.words import counted
from webhook.views import delays
from webhook.views.heat import heat
from webhook.views.jobs.listing import JobView, jobs
from webhook.views.map import grid, style
from webhook.views.map.markup import Html, tag
from webhook.views.map.racks import Racks
from webhook.views.topology import tree

_HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>closeknit map</title>
"""


def page(snapshot: ClusterState) -> str:
    root, found = tree(snapshot), jobs(snapshot)
    pods = delays.bound_pods(snapshot)
    racks = Racks(snapshot, root)
    states = {f"{job.namespace}/{job.unique_name}": _state(job) for job in found}
    taken = datetime.fromtimestamp(snapshot.now, UTC)
    body = [
        tag("h1", "closeknit map"),
        tag("p", f"Nodes: {root.nodes}. Jobs on them: {len(root.jobs)}. As of {taken:%Y-%m-%d %H:%M} UTC."),
        *(tag("p", f"Note: {note}.", kind="note") for note in (*snapshot.notes, *delays.caveats(snapshot, pods))),
        racks.key(states),
        racks.picture(),
    ]
    if waiting := [job for job in found if job.state in ("Waiting", "Restarting", "Incomplete", "Invalid")]:
        body.append(tag("h2", "Waiting jobs"))
        body += [tag("p", tag("b", f"{job.namespace}/{job.unique_name}"), f" {job.reason or ''}") for job in waiting]
    body.append(tag("h2", "Delays"))
    if pairs := delays.pairs(snapshot):
        body += grid.heat_map(heat(pairs, delays.places(snapshot), snapshot.cache.topology, grid.MOST_COLUMNS))
    else:
        body.append(tag("p", "No delay is known."))
    if pods:
        body += [tag("h2", "Delay-bound pods"), grid.bound_list(pods)]
    head = tag("head", Html(_HEAD), tag("style", Html(style.sheet(len(root.jobs)))))
    return f'<!doctype html>\n<html lang="en">{head.source}\n{tag("body", *body).source}</html>\n'


def _state(job: JobView) -> str:
    racks = len(job.domains.get("rack", ()))
    return f"{job.ready}/{job.desired} ready" + (f", {counted(racks, 'rack')}" if racks else "")
