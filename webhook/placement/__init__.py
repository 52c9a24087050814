"""Pure decisions about where pods may go and where they go best.

Start at `topology.py`. `packing/` chooses the nodes of a job, `cover/` chooses backup nodes, and `rules/` predicts
kube-scheduler's filters.
"""
