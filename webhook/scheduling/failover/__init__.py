"""Looks after delay-bound pods once they run: their backup room, their replacements, and whether their bounds hold.

`controller.py` is the way in. Placeholders hold backup room in the cluster; reservations bridge each change to it.
"""
