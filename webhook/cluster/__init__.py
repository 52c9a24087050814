"""The Kubernetes client, and plain reads and writes through it. Nothing here decides anything about a pod.

Start at `client.py`. `informer.py`, `queue.py`, `lease.py` and `events.py` follow their namesakes in client-go.
"""
