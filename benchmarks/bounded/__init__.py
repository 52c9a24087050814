"""The scheduler's work for one change, at a usual size and at ten times it. It runs here, with no cluster."""
