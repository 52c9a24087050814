"""The dealings with kube-scheduler, which asks about one pod at a time and knows rules that closeknit does not.

A plan is confirmed once kube-scheduler has offered its nodes. Each pod is then passed for its planned node alone.
"""
