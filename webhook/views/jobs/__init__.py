"""Each job with its tasks: how far it has come, where it lies, and whether its TF_CONFIG still holds.

`members.py` gathers a job, `states.py` judges it, and `listing.py` makes the view.
"""
