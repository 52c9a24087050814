"""A job's tasks agree on one TF_CONFIG cluster, and a pod that has not opted in is left alone."""

import json

from tests.soak.pods import PLAIN, PREFIX, TASKS


def check_untouched(pod, report):
    if PLAIN not in pod.labels:
        return
    if pod.spec["schedulerName"] != "default-scheduler" or PREFIX in json.dumps([pod.spec, pod.annotations]):
        report.violation("changed", pod.uid, f"{pod} did not opt in, and was changed")


class TFConfigs:
    def __init__(self, report):
        self._report = report
        self._first_clusters = {}

    def check(self, pod):
        """For a task that has no gate."""
        self._report.counts["TF_CONFIGs"] += 1
        config = _tf_config(pod)
        if not config:
            self._report.violation("tf-config", pod.job, f"{pod} has no TF_CONFIG")
            return
        cluster, task = config["cluster"], config["task"]
        first = self._first_clusters.setdefault(pod.job, cluster)
        addresses = {address for role in cluster.values() for address in role}
        own = f"{pod.spec.get('hostname')}.{pod.spec.get('subdomain')}.{pod.namespace}.svc:2222"
        if cluster != first:
            self._report.violation("tf-config", pod.job, f"{pod} has {cluster}, and the job's first pod had {first}")
        elif len(addresses) != int(pod.labels[TASKS]):
            self._report.violation("tf-config", pod.job, f"{pod} is one of {pod.labels[TASKS]}, and has {cluster}")
        elif cluster[task["type"]][task["index"]] != own:
            self._report.violation("tf-config", pod.job, f"{pod} is {own}, and has {config}")


def _tf_config(pod):
    """As a kubelet would give it: from the variable, or from the annotation that the variable refers to."""
    for variable in pod.spec["containers"][0].get("env", []):
        if variable["name"] != "TF_CONFIG":
            continue
        if "value" in variable:
            return json.loads(variable["value"])
        annotation = variable["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
        return json.loads(pod.annotations.get(annotation, "null"))
    return None
