"""Reads a live cluster once, for a command, with whatever access the user has. Nothing here changes the cluster.

Start at `state.py`. `installation.py` finds closeknit's own pods and settings, and `checkup.py` serves `doctor`.
"""
