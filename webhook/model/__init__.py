"""The part of Kubernetes' objects that closeknit reads, as typed structs, and the meaning of closeknit's own keys.

Start at `keys.py`, then `intent.py`, which parses those keys. `meta.py` has the base of the structs.
"""
