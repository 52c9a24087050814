"""The part of Kubernetes' objects that closeknit reads, and closeknit's own keys."""
