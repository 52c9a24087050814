"""The roles and indexes in a LeaderWorkerSet's group. The leader is rank 0, as worker 0 or as the chief."""

import dataclasses

from webhook.model import keys, roles
from webhook.model.intent import Intent, intent_of
from webhook.model.refusal import Refusal, bad_value, quoted
from webhook.model.workloads import LEADER, Workload
from webhook.model.workloads.leader_worker_set import check_same_job

_NO_EFFECT = (keys.FIRST_INDEX, keys.SERVICE, keys.ENDS_WITH)


def in_group(workload: Workload, intent: Intent) -> Intent:
    """What a leader's template, or its workers', comes to. Raises Refusal."""
    _check_keys(workload, intent)
    has_chief = roles.CHIEF in dict(intent.roles or ())
    if workload.ref.kind == LEADER:
        _check_leader(workload, intent, has_chief)
    elif intent.role != roles.WORKER:
        raise Refusal(f"a LeaderWorkerSet's workerTemplate must have the role worker, not {intent.role}")
    listed: list[tuple[str, int | None]] = [(roles.CHIEF, 1)] if has_chief else []
    if intent.role == roles.WORKER or workload.workers:
        listed.append((roles.WORKER, None))
    first_index = 0 if has_chief or workload.ref.kind == LEADER else 1
    return dataclasses.replace(intent, roles=tuple(listed), first_index=first_index, restart="task", max_restarts=None)


def _check_keys(workload: Workload, intent: Intent) -> None:
    if intent.job:
        raise Refusal(
            f"{keys.JOB}: {quoted(intent.job)} would make one job of all the groups of a LeaderWorkerSet: "
            f'write {keys.JOB}: "", which makes each a job of its own'
        )
    unused = [key for key in _NO_EFFECT if key in workload.template.metadata.annotations]
    if unused or not intent.all_or_nothing:
        raise Refusal(f"{unused[0] if unused else keys.ALL_OR_NOTHING} has no effect in a LeaderWorkerSet: remove it")
    for role, count in intent.roles or ():
        if role != roles.CHIEF and (role, count) != (roles.WORKER, None):
            expected = '"leader,worker", as a LeaderWorkerSet has no other role and takes the count from its size'
            raise bad_value(keys.ROLES, workload.template.metadata.annotations[keys.ROLES], expected)


def _check_leader(leader: Workload, intent: Intent, has_chief: bool) -> None:
    if has_chief and intent.role != roles.CHIEF:
        raise Refusal(f"{keys.ROLES} lists a leader, so leaderTemplate needs the label {keys.ROLE}: leader")
    if not has_chief and intent.role != roles.WORKER:
        raise Refusal(
            f'the leader has the role {intent.role}: make it leader, and add {keys.ROLES}: "leader,worker" to both '
            "leaderTemplate and workerTemplate"
        )
    if leader.workers is None:
        return
    check_same_job(leader)
    theirs = intent_of(leader.workers.template)
    if theirs.framework != intent.framework:
        raise Refusal(f"leaderTemplate and workerTemplate disagree on {keys.FRAMEWORK}")
    if (roles.CHIEF in dict(theirs.roles or ())) != has_chief:
        raise Refusal(f"leaderTemplate and workerTemplate disagree on {keys.ROLES}")
