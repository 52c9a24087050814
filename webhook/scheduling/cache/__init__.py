"""The cluster as the watches have shown it, and the capacity that is reserved in it.

`ClusterCache` owns nodes and bound pods. Its `DelayIndex` owns the delays, its `AnchorIndex` what each anchor stands
for, its `DeviceIndex` the objects of DRA, and its `ReservationTable` every reservation.
A `Snapshot` is what one pod group may use of the rest.
"""
