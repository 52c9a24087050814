"""Runs `closeknit plan` in this process, on manifests and on objects as a cluster prints them."""

import json

from tests import views_support
from tests.builders import pod


def run(*args, stdin=None):
    return views_support.run("plan", *args, stdin=stdin, status=None)


def listed(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})


def stored(made, **meta):
    stamps = {"uid": made["kind"] + made["metadata"]["name"], "creationTimestamp": "2020-01-01T00:00:00Z"}
    return made | {"metadata": made["metadata"] | stamps | meta}


def running(name, on, *, owner=None, phase="Running", spec=None, **options):
    owners = [{"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    made = pod(name, spec={"nodeName": on} | (spec or {}), **options)
    return stored(made, ownerReferences=owners) | {"status": {"phase": phase}}


class Planned:
    def __init__(self, *objects, flags=()):
        result = run("-f", "-", "-o", "json", *flags, stdin=listed(objects))
        assert result.exit_code in (0, 1), result.stderr
        self.status, self.stderr, self.json = result.exit_code, result.stderr, json.loads(result.stdout)
        self.pods = {pod["name"]: pod for pod in self.json["pods"]}

    def of(self, workload, field="node"):
        return [pod[field] for name, pod in self.pods.items() if f"{name}-".startswith(f"{workload}-")]

    def reason(self, workload):
        (reason,) = set(self.of(workload, "reason"))
        return reason
