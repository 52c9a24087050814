"""The extender's I/O: it feeds `scheduling` from the watches and from kube-scheduler's calls, and makes its writes.

`process.py` has the threads and the Lease, and `verbs.py` the wire format. `executor.py` decides when each action is
tried; `statuses.py`, `evictions.py` and `own_pod_writes.py` make the calls. The simulator runs all but the threads.
"""
