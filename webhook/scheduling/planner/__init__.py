"""Pure functions from pods and a snapshot to a decision: nodes, perhaps with victims, or a wait.

`plan.py` tries each means in turn. Nothing here keeps state, or knows of the queue or of kube-scheduler's calls.
"""
