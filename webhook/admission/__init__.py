"""Answers to admission reviews. A handler returns an `Answer` or raises `Refusal`, and writes nothing.

Start at `mutate.py`, which gives a pod its scheduler and variables. `validate.py` runs the same checks on workloads.
"""
