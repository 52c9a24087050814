"""The agent on each node. It measures round trips to other nodes, and labels its node with its place in the network.

Start at `surveyor.py` for the measurements, and at `labeller.py` for the labels.
"""
