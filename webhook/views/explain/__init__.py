"""`explain`: why a pod is where it is, or what it waits for.

Start at `explaining.py`. `report.py` is its result, which `placed.py` and `waiting.py` fill in.
"""
