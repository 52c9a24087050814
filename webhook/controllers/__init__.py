"""Writes that follow admission: lifting gates, restarting and ending jobs, making Services, and setting conditions.

Start at `jobs.py`, which every webhook replica runs on the cache in `job_cache.py`. `uninstall.py` runs once, from
`closeknit cleanup`.
"""
