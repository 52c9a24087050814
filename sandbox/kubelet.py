"""Stands in for the kubelet of every node.

Most pods are only reported as running. Those with closeknit's or kube-scheduler's image get real processes.
"""

import itertools
import logging
import queue
import threading
from collections.abc import Callable

from sandbox import pod_status, watching
from sandbox.api import Api, Object
from sandbox.errors import ApiError
from sandbox.launching import Launcher, all_containers, is_runnable
from sandbox.processes import Supervisor
from sandbox.running_pods import RunningPod

LINGER = "sandbox.closeknit.test/linger"

_WORKERS = 4
# EndpointSlices refuse loopback addresses, so the API shows these from RFC 5737. They are never dialled.
_SHOWN_ADDRESSES = [f"{net}.{host}" for net in ("192.0.2", "198.51.100", "203.0.113") for host in range(1, 255)]


class Kubelet:
    def __init__(
        self,
        api: Api,
        supervisor: Supervisor,
        launcher: Callable[[Object], Launcher],
        endpoints_changed: Callable[[], None],
        log: logging.Logger,
    ) -> None:
        self._api = api
        self._supervisor = supervisor
        self._launcher = launcher
        self._endpoints_changed = endpoints_changed
        self._log = log
        self._pods: dict[str, Object] = {}
        self._running: dict[str, RunningPod] = {}
        self._reported: dict[str, object] = {}
        self._addresses = itertools.cycle(_SHOWN_ADDRESSES)
        # A pod always goes to the same worker, so it is never handled twice at once.
        self._queues: list[queue.SimpleQueue[str | None]] = [queue.SimpleQueue() for _ in range(_WORKERS)]
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="kubelet-watch", daemon=True).start()
        for uids in self._queues:
            threading.Thread(target=self._work, args=(uids,), name="kubelet", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        for uids in self._queues:
            uids.put(None)
        pods = self.running_pods()
        for pod in pods:
            pod.stop(grace=0)
        for pod in pods:
            pod.ended.wait(1)

    def running_pods(self) -> list[RunningPod]:
        return [pod for pod in list(self._running.values()) if not pod.ended.is_set()]

    def process_address(self, pod_ip: str) -> str | None:
        """Where the processes listen of the pod that the API shows with that IP."""
        for uid, running in list(self._running.items()):
            if (pod := self._pods.get(uid)) and pod["status"].get("podIP") == pod_ip:
                return running.address
        return None

    def _watch(self) -> None:
        watching.follow(
            self._api, "/api/v1/pods", self._observe, self._stopped, self._log, fieldSelector="spec.nodeName!="
        )

    def _observe(self, uid: str, pod: Object | None) -> None:
        if pod:
            pod["metadata"].pop("managedFields", None)
            self._pods[uid] = pod
        else:
            del self._pods[uid]
        self._enqueue(uid)

    def _enqueue(self, uid: str) -> None:
        self._queues[hash(uid) % _WORKERS].put(uid)

    def _work(self, uids: queue.SimpleQueue[str | None]) -> None:
        while (uid := uids.get()) and not self._stopped.is_set():
            try:
                self._sync(uid)
            except Exception as error:
                # A pod that is gone or has changed comes round again through the watch.
                if not (isinstance(error, ApiError) and error.status in (404, 409)):
                    self._log.exception("pod %s", uid)
                    self._stopped.wait(0.2)
                    uids.put(uid)

    def _sync(self, uid: str) -> None:
        pod, running = self._pods.get(uid), self._running.get(uid)
        if pod is None or "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in pod_status.FINISHED:
            self._wind_down(uid, pod, running)
        elif running:
            self._report(uid, pod, running)
        elif any(map(is_runnable, all_containers(pod))):
            running = RunningPod(pod, self._launcher(pod), self._supervisor, lambda: self._enqueue(uid))
            self._running[uid] = running
            running.start()
        elif pod["status"]["phase"] == "Pending":
            pod_status.write(self._api, pod, pod_status.live(pod, next(self._addresses)), if_unchanged=True)

    def _report(self, uid: str, pod: Object, running: RunningPod) -> None:
        report = running.report
        running.metadata = pod["metadata"]
        self._endpoints_changed()  # first, so that a pod seen to be Ready is already reachable
        if report != self._reported.get(uid):
            address = pod["status"].get("podIP") or next(self._addresses)
            pod_status.write(self._api, pod, pod_status.live(pod, address, *report), if_unchanged=True)
            self._reported[uid] = report

    def _wind_down(self, uid: str, pod: Object | None, running: RunningPod | None) -> None:
        if running:
            # A pod deleted by force is already gone from the API, and gets the kubelet's minimum.
            running.stop(grace=pod["metadata"].get("deletionGracePeriodSeconds", 2) if pod else 2)
            self._endpoints_changed()
            if not running.ended.is_set():
                return
            del self._running[uid]
            self._reported.pop(uid, None)
        if pod and "deletionTimestamp" in pod["metadata"] and LINGER not in pod["metadata"].get("annotations", {}):
            self._finish_deletion(pod)

    def _finish_deletion(self, pod: Object) -> None:
        metadata = pod["metadata"]
        if metadata.get("finalizers") and pod["status"]["phase"] not in pod_status.FINISHED:
            # The Job controller may hold its finalizer until it sees the pod end.
            pod_status.write(self._api, pod, pod_status.finished(pod, "Failed"), if_unchanged=True)
        if metadata.get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._api.request("DELETE", self._api.path("Pod", metadata["name"], metadata["namespace"]), options)
