"""Why a pod waits."""

from enum import Enum
from typing import NamedTuple


class Reason(Enum):
    """The name goes in the pod's condition and Event, the value in kube-scheduler's FailedScheduling event.

    kube-scheduler counts nodes by identical text, so the values hold no name or figure.
    """

    WaitingForPods = "closeknit: waiting for the rest of the job"
    NoRoom = "closeknit: not enough room"
    NoDomain = "closeknit: no single domain has room for the job"
    NoNode = "closeknit: not a node that this pod may use"
    OutOfBounds = "closeknit: not within the delay bound"
    NoAnchor = "closeknit: waiting for the delay anchor"
    RoomKept = "closeknit: room is kept for other pods"
    MakingRoom = "closeknit: waiting for evicted pods to leave"
    Unconfirmed = "closeknit: checking that the whole job can run"
    PlannedElsewhere = "closeknit: planned on another node"
    BindingRefused = "closeknit: waiting after refused bindings"
    Invalid = "closeknit: a label or annotation is not valid"


PASSING = (Reason.WaitingForPods, Reason.MakingRoom, Reason.Unconfirmed, Reason.PlannedElsewhere)
LACK_OF_ROOM = (Reason.NoRoom, Reason.NoDomain, Reason.RoomKept)


class Wait(NamedTuple):
    reason: Reason
    message: str


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
