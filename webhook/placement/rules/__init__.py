"""The rules of kube-scheduler that planning has to predict, one a file."""
