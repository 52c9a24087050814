"""Counts the devices of Dynamic Resource Allocation as resources, so that the planner treats them like any other.

Each DeviceClass is one resource: its extended resource name, or else the one that Kubernetes derives from its name.
A claim asks for that resource, and for the same amount of a second one: the devices that match its selectors.

`DeviceSupply` owns the slices, and which devices match what. `DeviceIndex` owns the classes, claims and templates.
"""
