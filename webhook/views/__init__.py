"""What the commands show, as values."""
