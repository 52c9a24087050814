"""The cluster as the watches have shown it, and the capacity that is reserved in it.

`ClusterCache` owns nodes, bound pods and what is derived from them. Its `ReservationTable` owns every reservation.
A `Snapshot` is what one pod group may use of the rest. Only this package says that capacity has been freed.
"""
