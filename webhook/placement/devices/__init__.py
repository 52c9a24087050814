"""Counts the devices of Dynamic Resource Allocation as resources of nodes and pods, so that planning needs no more.

Each DeviceClass is one resource: its extended resource name, or else the one that Kubernetes derives from its name.
A claim asks for that, and for as much of a second resource, which stands for the devices that pass its selectors.

`DeviceSupply` owns the slices, and which devices match what. `DeviceIndex` owns the classes, claims and templates.
"""
