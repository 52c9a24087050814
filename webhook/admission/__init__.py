"""Answers to admission reviews. A handler returns an `Answer` or raises `Refusal`, and writes nothing.

Start at `mutate.py`, which gives a pod its scheduler, and `tasks.py`, which gives a job's pod its variables.
`validate.py` runs the same checks on workloads.
"""
