"""Reads users' files: manifests, dumps of a cluster and tables of delays. A fault is told with its file and line.

Start at `files.py`, the only module here that does I/O.
"""
