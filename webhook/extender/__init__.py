"""Answers to kube-scheduler, and the writes that carry out a plan."""
