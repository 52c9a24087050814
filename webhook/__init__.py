"""closeknit: gang scheduling, topology-aware placement and framework variables for ordinary Kubernetes workloads."""

__version__ = "0.1.0"
