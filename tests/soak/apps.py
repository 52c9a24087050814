"""The workloads that are not jobs: plain ones in the cloud, and delay-bound ones at the edge."""

import time
from itertools import count

from tests.builders import deployment, pod
from tests.soak.installation import NAMESPACES
from tests.soak.pods import PLAIN
from tests.soak.topology import EDGE, EDGE_TAINT

_AT_THE_EDGE = {"tolerations": [{"key": EDGE_TAINT["key"], "operator": "Exists"}]}
_MOST_DELAY_BOUND = 12


class Apps:
    def __init__(self, state, report, actions, rng):
        self._state, self._report, self._actions, self._rng = state, report, actions, rng
        self._serials = count(1)
        self._present = {}  # (manifest, when it ends), by (namespace, name)

    def add_plain(self):
        rng, name = self._rng, f"plain{next(self._serials)}"
        options = {"labels": {PLAIN: ""}, "cpu": rng.choice((1, 2, 4)), "gpus": rng.choice((0, 0, 1, 2))}
        manifest = deployment(name, rng.randint(1, 4), **options) if rng.random() < 0.6 else pod(name, **options)
        self._add(rng.choice(NAMESPACES), manifest, rng.uniform(10, 50))

    def add_delay_bound(self):
        rng, others = self._rng, [app for app in self._present if app[1].startswith("near")]
        if len(others) >= _MOST_DELAY_BOUND:
            return
        namespace, bound = rng.choice(NAMESPACES), f"node/{rng.choice(EDGE)}={rng.choice((4, 8, 12))}ms"
        if others and rng.random() < 0.3:
            namespace, anchor = rng.choice(others)
            bound = f"deployment/{anchor}=8ms"
        options = {"cpu": rng.choice(("250m", "500m", "1")), "memory": rng.choice(("256Mi", "1Gi"))}
        if rng.random() < 0.2:
            options["movable"] = "false"
        name = f"near{next(self._serials)}"
        manifest = deployment(name, rng.randint(1, 3), max_delay=bound, spec=_AT_THE_EDGE, **options)
        self._add(namespace, manifest, rng.uniform(60, 200))

    def add_pinned(self):
        """A pod that may use one node only, and fits there only if a delay-bound pod is moved away."""
        candidates = [each for each in self._state.running() if each.name.startswith("near") and each.node in EDGE]
        if not candidates:
            return
        in_the_way = self._rng.choice(candidates)
        cpu = self._state.free(in_the_way.node)["cpu"] + in_the_way.requests["cpu"]
        for other in self._state.on_node(in_the_way.node):
            if other.component == "placeholder":  # backup room gives way first
                cpu += other.requests["cpu"]
        name, bound = f"pinned{next(self._serials)}", f"node/{in_the_way.node}=1ms"
        manifest = deployment(name, max_delay=bound, cpu=f"{max(cpu, 1)}m", spec=_AT_THE_EDGE)
        self._add(in_the_way.namespace, manifest, self._rng.uniform(15, 30))

    def end_expired(self):
        for app, (_, ends_at) in list(self._present.items()):
            if time.monotonic() > ends_at:
                self._end(app)

    def end_all(self, prefix=""):
        for app in list(self._present):
            if app[1].startswith(prefix):
                self._end(app)

    def _add(self, namespace, manifest, lifetime):
        app = (namespace, manifest["metadata"]["name"])
        self._report.log(f"app {app}")
        self._present[app] = (manifest, time.monotonic() + lifetime)
        self._actions.create(namespace, manifest)

    def _end(self, app):
        self._report.log(f"end app {app}")
        manifest, _ = self._present.pop(app)
        self._state.ended_at[app] = time.monotonic()
        self._actions.delete(app[0], manifest)
