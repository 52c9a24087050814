"""Whose turn it is at a namespace's ResourceQuotas.

A pod uses quota from its creation, gated or not. Jobs that each get some of their pods would wait for each other for
ever, so a job makes pods only once there is room for all of them. Read `demands`, `ledger` and `turns`, in that order.
"""
