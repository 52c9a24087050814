"""PersistentVolumes for the examples' claims, because no sandbox has a provisioner."""

from sandbox.api import Object

# One for each claim in the examples.
EXAMPLE_VOLUMES = ("volume-0", "volume-1", "volume-2")


def persistent_volume(name: str, directory: str = "/shared") -> Object:
    """Any node can mount it, at `name` in that directory of the node."""
    spec = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
        "hostPath": {"path": f"{directory}/{name}"},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
