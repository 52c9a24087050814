"""A StatefulSet, a Deployment or a Job, as the API server sends it."""

from webhook.model.meta import Condition, Object, Wire
from webhook.model.native_groups import GroupSpec
from webhook.model.pods import Pod

DEFAULT_BACKOFF_LIMIT = 6


class _Ordinals(Wire, frozen=True):
    start: int = 0


class _RollingUpdate(Wire, frozen=True):
    partition: int = 0


class _Strategy(Wire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate | None = None


class _ExitCodes(Wire, frozen=True):
    operator: str = ""


class _FailureRule(Wire, frozen=True):
    action: str = ""
    on_exit_codes: _ExitCodes = _ExitCodes()


class _FailurePolicy(Wire, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


class Spec(Wire, frozen=True):
    """The fields of all three controllers' specs; their names do not clash."""

    template: Pod = Pod()
    replicas: int = 1
    service_name: str = ""
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: str = "OrderedReady"
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()
    completions: int | None = None
    parallelism: int = 1
    completion_mode: str = ""
    suspend: bool = False
    backoff_limit: int = DEFAULT_BACKOFF_LIMIT
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()
    scheduling: GroupSpec | None = None


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: int = 0
    failed_indexes: str = ""
    observed_generation: int = 0
    update_revision: str = ""


class Controller(Object, frozen=True):
    spec: Spec = Spec()
    status: _Status = _Status()
