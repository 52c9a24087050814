"""Local volumes that bind at first use."""

from tests.affinity_support import HOST


def storage_class(name, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer"):
    made = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    return made | {"provisioner": provisioner, "volumeBindingMode": mode}


def free_volume(name, on, of="local", size="1Gi", key=HOST, labels=None, **more):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [on]}]}
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": of, "capacity": {"storage": size}}
    spec |= {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} | more
    meta = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": meta, "spec": spec}


def open_claim(name, of="local", size="1Gi", **more):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": of, "resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec | more}
