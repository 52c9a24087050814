"""closeknit: TF_CONFIG and network-aware placement for ordinary Kubernetes workloads."""

__version__ = "0.1.0"
