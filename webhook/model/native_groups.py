"""Kubernetes' own PodGroup, which a pod names in spec.schedulingGroup and a Job describes in spec.scheduling."""

from webhook.model.meta import Object, Wire


class _Gang(Wire, frozen=True):
    min_count: int = 0


class _Policy(Wire, frozen=True):
    gang: _Gang = _Gang()


class _Topology(Wire, frozen=True):
    key: str = ""


class _Constraints(Wire, frozen=True):
    topology: tuple[_Topology, ...] = ()


class GroupSpec(Wire, frozen=True):
    """The spec of a PodGroup or a CompositePodGroup, or a Job's spec.scheduling: their fields have the same names."""

    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints | None = None
    parent_composite_pod_group_name: str = ""

    @property
    def has_topology(self) -> bool:
        return self.scheduling_constraints is not None and bool(self.scheduling_constraints.topology)

    @property
    def min_count(self) -> int:
        """0 if the group is no gang, or leaves the number to its Job."""
        return self.scheduling_policy.gang.min_count


class NativeGroup(Object, frozen=True):
    spec: GroupSpec = GroupSpec()
