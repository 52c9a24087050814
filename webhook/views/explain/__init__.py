"""`explain`: why a pod is where it is, or what it waits for."""
