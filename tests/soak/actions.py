"""The soak's writes to the cluster, made now or later. Any of them may meet a server that was just killed."""

import time

from sandbox.errors import ApiError


class Actions:
    def __init__(self, api, report):
        self._api, self._report = api, report
        self._scheduled = []  # (time, action, arguments)

    def now(self, action, *arguments):
        try:
            action(*arguments)
        except ApiError as error:
            self._report.log(f"{action.__name__}: {error}")

    def after(self, seconds, action, *arguments):
        self._scheduled.append((time.monotonic() + seconds, action, arguments))

    def run_due(self):
        self._run_until(time.monotonic())

    def run_all(self):
        self._run_until(float("inf"))

    def create(self, namespace, manifest):
        """Every manifest of the soak is valid, so a refusal is a violation."""
        try:
            self._api.create(manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}})
        except ApiError as error:
            if error.status in (400, 403, 422):
                self._report.violation("refused", manifest["metadata"]["name"], str(error))
            elif error.status != 409:
                self._report.log(f"create: {error}")
                self.after(2, self.create, namespace, manifest)

    def delete(self, namespace, manifest):
        self._scheduled = [entry for entry in self._scheduled if entry[2] != (namespace, manifest)]
        self.now(self._api.delete, manifest["kind"], manifest["metadata"]["name"], namespace)

    def _run_until(self, moment):
        due = [entry for entry in self._scheduled if entry[0] <= moment]
        self._scheduled = [entry for entry in self._scheduled if entry[0] > moment]
        for _, action, arguments in due:
            self.now(action, *arguments)
