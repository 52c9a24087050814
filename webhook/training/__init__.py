"""Pure decisions about a job's tasks and their TF_CONFIG.

Start at `assembly.py`, which turns a job's workloads into one cluster. `tasks.py` says what each pod then needs.
"""
