"""Runs a job's pods as processes, each with its own network and the names that cluster DNS would give it."""

import json
from itertools import permutations

from sandbox.paths import REPOSITORY
from tests.netns.network import Network
from tests.training_support import env

EXAMPLES = REPOSITORY / "examples" / "tensorflow"
PYTHON = REPOSITORY / ".venv-tensorflow" / "bin" / "python"
_DOMAIN = "cluster.local"


def dns_records(api, namespace):
    """Each name with the pod that it leads to, from the real Services and their EndpointSlices."""
    records = {}
    for service in api.list("Service", namespace):
        name, headless = service["metadata"]["name"], service["spec"]["clusterIP"] == "None"
        assert headless or all(port["port"] == port["targetPort"] for port in service["spec"]["ports"])
        for part in api.list("EndpointSlice", namespace, {"kubernetes.io/service-name": name}):
            for endpoint in part.get("endpoints") or ():
                if endpoint["conditions"].get("ready"):
                    pod = endpoint["targetRef"]["name"]
                    if not headless:  # in place of kube-proxy
                        records[f"{name}.{namespace}.svc.{_DOMAIN}"] = pod
                    elif "hostname" in endpoint:
                        records[f"{endpoint['hostname']}.{name}.{namespace}.svc.{_DOMAIN}"] = pod
    return records


class Hosts:
    """The networks lead nowhere but to each other. Tasks are named `<role>-<index>`."""

    def __init__(self, cluster, pods, records, directory):
        self._cluster, self._directory = cluster, directory
        self._pods = {"{POD_TASK}-{POD_INDEX}".format_map(env(pod)): pod for pod in pods}
        self._processes = {}
        names = [pod["metadata"]["name"] for pod in pods]
        self._network = Network(names, ())
        self._network.delays = dict.fromkeys(permutations(names, 2), lambda: 0)
        search = (f".{pods[0]['metadata']['namespace']}.svc.{_DOMAIN}", f".svc.{_DOMAIN}", f".{_DOMAIN}", "")
        lines = [
            " ".join([self._network.hosts[pod].address, *(name.removesuffix(suffix) for suffix in search)])
            for name, pod in records.items()
        ]
        (directory / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))

    def start(self, command=None):
        for task, pod in self._pods.items():
            _, script = command or pod["spec"]["containers"][0]["command"]
            variables = env(pod) | {"NO_GCE_CHECK": "true", "MODEL_DIR": str(self._directory)}
            argv = [
                *self._network.hosts[pod["metadata"]["name"]].enter,
                *("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"'),
                self._directory / "hosts",
                *(PYTHON, EXAMPLES / script.removeprefix("/scripts/")),
            ]
            self._processes[task] = self._cluster.spawn(f"task-{pod['metadata']['name']}", argv, variables)

    def result(self, task):
        """Waits for the task to end, and returns the line of JSON that it printed."""
        process = self._processes[task]
        assert process.wait(240) == 0, process.log_tail()
        (line,) = (line for line in process.log.read_text().splitlines() if line.startswith('{"'))
        return json.loads(line)

    def is_running(self, task):
        return self._processes[task].returncode is None

    def close(self):
        for process in self._processes.values():
            process.kill()
        self._network.close()
