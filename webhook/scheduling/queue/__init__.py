"""Which pod group is planned next. `queue.py` owns the order; `hints.py` says whom freed capacity could help."""
