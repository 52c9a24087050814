"""Another project's kinds, as CRDs that take any fields."""

from contextlib import contextmanager

from sandbox.errors import ApiError
from sandbox.waiting import wait_for

_CRD = "CustomResourceDefinition"


@contextmanager
def other_kinds(api, api_version, scopes):
    """`scopes` maps each kind to Namespaced or Cluster."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    plurals = {kind: f"{kind.lower()}s" for kind in scopes}

    def is_served(plural):
        try:
            listed = api.request("GET", f"/apis/{api_version}")["resources"]
            return any(each["name"] == plural for each in listed) and api.request(
                "GET", f"/apis/{api_version}/{plural}"
            )
        except ApiError:
            return False

    for kind, plural in plurals.items():
        meta = {"name": f"{plural}.{group}"}
        spec = {"group": group, "scope": scopes[kind], "names": {"kind": kind, "plural": plural}, "versions": versions}
        api.create({"apiVersion": "apiextensions.k8s.io/v1", "kind": _CRD, "metadata": meta, "spec": spec})
    try:
        wait_for(lambda: all(map(is_served, plurals.values())), f"{api_version} to be served")
        yield
    finally:
        for plural in plurals.values():
            api.delete(_CRD, f"{plural}.{group}")
        wait_for(lambda: not any(api.get(_CRD, f"{plural}.{group}") for plural in plurals.values()), "the CRDs to go")
