"""What must hold, one subject a file. Each check reads the `State` and writes to the `Report`."""
