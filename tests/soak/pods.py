"""One version of a pod, read with nothing but the keys that the manual names."""

from collections import Counter

from kubernetes.utils import parse_quantity

PREFIX = "closeknit.io/"
# The soak's own labels: how many tasks a pod's job has, and that a pod has not opted in.
TASKS, PLAIN = "tasks", "plain"


def in_thousandths(resources):
    return Counter({name: int(parse_quantity(amount) * 1000) for name, amount in resources.items()})


class Pod:
    def __init__(self, raw):
        meta, self.spec, self.status = raw["metadata"], raw["spec"], raw["status"]
        self.uid, self.namespace, self.name = meta["uid"], meta["namespace"], meta["name"]
        self.labels, self.annotations = meta.get("labels", {}), meta.get("annotations", {})
        self.owner_kind = meta.get("ownerReferences", [{}])[0].get("kind")
        self.app = (self.namespace, self.labels.get("app"))
        self.job = None
        if PREFIX + "job" in self.labels:
            self.job = (self.namespace, self.labels[PREFIX + "job"])
        self.component = self.labels.get("app.kubernetes.io/component")  # only closeknit's own pods have one

        self.node = self.spec.get("nodeName")
        self.priority = self.spec.get("priority", 0)
        self.gated = bool(self.spec.get("schedulingGates"))
        self.finished = self.status["phase"] in ("Succeeded", "Failed")
        self.active = not self.finished and "deletionTimestamp" not in meta
        self.is_tracked = "batch.kubernetes.io/job-tracking" in meta.get("finalizers", ())
        self.attempt = self.annotations.get(PREFIX + "attempt")
        self.conditions = {each["type"].removeprefix(PREFIX): each for each in self.status.get("conditions", [])}

        self.requests = Counter()
        for container in self.spec["containers"]:
            self.requests += in_thousandths(container["resources"].get("requests", {}))
        self.within = self.annotations.get(PREFIX + "within")
        self.anchor, _, limit = self.annotations.get(PREFIX + "max-delay", "").partition("=")
        self.max_delay = float(limit.removesuffix("ms")) if limit else None

    def __str__(self):
        return f"{self.namespace}/{self.name}"

    @property
    def is_delay_bound(self):
        """Outside a job, so that it may have backup room and may be moved."""
        return bool(self.anchor) and not self.job

    def condition(self, name, field):
        return self.conditions.get(name, {}).get(field, "")

    def says(self, name):
        return f"{self.condition(name, 'reason')}: {self.condition(name, 'message')}"
