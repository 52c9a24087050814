"""Pure decisions about a job's tasks, their variables, their restarts and their end.

Start at `assembly.py`, which turns a job's workloads into one layout. `tasks.py` says what each pod then needs, and
`lifecycle.py` what a job that restarts or ends as a group does.
"""
