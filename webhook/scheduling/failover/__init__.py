"""Looks after delay-bound pods once they run: their backup room, their replacements, and whether their bounds hold.

`controller.py` is the way in. `needs.py` finds the nodes that would take a pod's replacement, `backups.py` has one of
them chosen, and `placeholders.py` holds capacity there. `replacements.py` and `departures.py` hand capacity to the
next pod. Only `failovers.py`, `healing.py` and `preemption.py` stop a pod.
"""
