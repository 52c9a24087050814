"""Plans pod groups and advances their phases. It owns no state: every change goes through `podgroup/state.py`.

`cycle.py` is the main loop. `preemptions.py` follows plans that have victims, `timeouts.py` applies the passing of
time, and `desired.py` says what the plans need done in the cluster, with the guard pods from `guards.py`.
"""
