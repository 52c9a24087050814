"""The soak: seeded churn and faults on a real control plane, judged by checks that import nothing of closeknit.

`phases` runs it. `workloads` and `faults` act on the cluster, `state` follows it, and `checks/` judges what it shows.
"""
