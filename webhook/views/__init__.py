"""What the commands show, as values that are made from a `ClusterState`. `cli/` prints them as tables or JSON.

Each command has a module or a folder of its name. Start at `jobs/`.
"""
