"""Runs `closeknit plan` in this process."""

import json

from click.testing import CliRunner

from webhook.cli.main import main


def run(*args, stdin=None):
    return CliRunner().invoke(main, ["plan", *map(str, args)], input=stdin, catch_exceptions=False)


def listed(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})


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
