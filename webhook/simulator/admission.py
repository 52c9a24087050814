"""Calls the webhook's own handlers for `plan`, as the API server would."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from webhook.admission.claims import CLAIM
from webhook.admission.inputs import AdmissionSettings, JobSource
from webhook.admission.mutate import mutate
from webhook.admission.review import Answer, Request
from webhook.admission.tolerations import TemplateOf
from webhook.admission.validate import validate
from webhook.model.devices import DeviceClaim
from webhook.model.meta import Json, typed
from webhook.model.pods import Pod
from webhook.model.routing import has_opted_in
from webhook.placement.devices.objects import ClaimInfo, ClassInfo, DeviceObjectInfo, TemplateInfo


class _ReadClaims:
    is_complete = False  # the cluster may have what the files lack

    def __init__(self, devices: Sequence[DeviceObjectInfo]) -> None:
        self._devices = devices

    def find(self, kind: str, namespace: str, name: str) -> DeviceClaim | None:
        wanted = ClaimInfo if kind == CLAIM else TemplateInfo
        for each in reversed(self._devices):
            if isinstance(each, wanted) and (each.namespace, each.name) == (namespace, name):
                return each.demand.written
        return None

    def extended_resources(self) -> list[tuple[str, str]]:
        return [(each.name, each.extended_resource) for each in self._devices if isinstance(each, ClassInfo)]


class LocalWebhook:
    """Each call returns its warnings, or raises Refusal."""

    def __init__(self, settings: AdmissionSettings, namespace: str) -> None:
        self._settings = settings
        self._exempt = ("kube-system", namespace)

    def validate(self, raw: Json, jobs: JobSource) -> list[str]:
        return self._call(validate, raw, jobs)

    def mutate(
        self,
        raw: Json,
        jobs: JobSource,
        template_of: TemplateOf = lambda _: None,
        devices: Sequence[DeviceObjectInfo] = (),
    ) -> list[str]:
        """Edits the pod, or the Job's spec, in place."""
        namespace = raw["metadata"]["namespace"]
        if namespace in self._exempt and has_opted_in(typed(raw, Pod), self._settings.aliases):
            return [f"the webhook is not called in namespace {namespace}, so its closeknit keys have no effect"]
        return self._call(partial(mutate, template_of=template_of, claims=_ReadClaims(devices)), raw, jobs)

    def _call(
        self, handle: Callable[[Request, JobSource, AdmissionSettings], Answer], raw: Json, jobs: JobSource
    ) -> list[str]:
        namespace = raw["metadata"]["namespace"]
        if namespace in self._exempt:
            return []
        request = Request(uid="plan", namespace=namespace, dry_run=True, object=json.loads(json.dumps(raw)))
        answer = handle(request, jobs, self._settings)
        for operation in answer.patch:
            _add(raw, operation["path"], operation["value"])
        return list(answer.warnings)


def _add(document: Any, pointer: str, value: object) -> None:
    """JSON Patch's `add`, the only operation that the webhook uses."""
    *parents, last = (step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])
    for step in parents:
        document = document[int(step) if isinstance(document, list) else step]
    if isinstance(document, list):
        document.insert(int(last), value)
    else:
        document[last] = value
