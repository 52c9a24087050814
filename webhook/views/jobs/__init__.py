"""Each job with its tasks: how far it has come, where it lies, and whether its variables still hold.

`members.py` gathers a job, `states.py` judges it, and `listing.py` makes the view.
"""
