"""A simulated cluster around closeknit's own decisions and writes. It serves `closeknit plan` and the tests.

`api.py`, `kube_scheduler.py` and `replica.py` are the cluster's three programs, and their caller says whose turn it is.
For `plan`, `outcome.py` applies the manifests to a `World`, and `simulation.py` runs the three until all is at rest.
"""
