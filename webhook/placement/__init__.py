"""Pure decisions about where pods may go and where they go best."""
