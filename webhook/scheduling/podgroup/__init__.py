"""A pod group: the pods of one job, or one pod that has no job.

`group.py` has its members and its state, and draws its phases. Only `state.py` changes that state, and only
`status.py` tracks what its pods have been told. The other files are pure functions of a group.
"""
