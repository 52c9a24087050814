"""Decides where opted-in pods go, and what must be done in the cluster to put them there. It does no I/O.

Start at `scheduler.py`, which has the lock and every public call. Each part below imports only those after it.

    device_handlers  counts DRA devices into the nodes and pods that the watches report
    event_handlers   applies what the watches report, and requeues what that may have changed
    protocol/        answers kube-scheduler's filter, prioritize and preempt calls
    cycle/           takes pod groups from the queue and plans them; preemptions and timeouts
    queue/           which pod group is next, and which ones freed capacity could help
    podgroup/        a pod group's members, its phase, and its pods' status
    failover/        backup room for delay-bound pods that run
    planner/         pure functions from pods and a snapshot to nodes, victims or a wait
    cache/           nodes, bound pods, delays and the table of reservations

`invariants.py` states what must hold between any two calls.
"""
