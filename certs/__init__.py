"""The webhook's own CA and serving certificate, and their rotation. It imports nothing from `webhook`.

Start at `keeper.py`. `renewal.py` decides what is due, and `store.py` is the interface to the Secret.
"""
