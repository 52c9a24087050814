"""Writes that follow admission: lifting scheduling gates, making Services, and setting conditions and Events.

Start at `jobs.py`, which every webhook replica runs on the cache in `job_cache.py`. `uninstall.py` runs once, from
`closeknit cleanup`.
"""
