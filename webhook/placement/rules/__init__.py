"""The rules of kube-scheduler that planning has to foresee, one a file. Each says why not, or None."""
