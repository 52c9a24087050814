"""The line in which jobs wait for a namespace's ResourceQuotas. A job has its *turn* when it may create its pods.

A pod uses quota from its creation, gated or not. Jobs that each get some of their pods would wait for each other for
ever, so a job makes pods only once the quota allows all of them. Read `demands`, `ledger` and `turns`, in that order.
"""
