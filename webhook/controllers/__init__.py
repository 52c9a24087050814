"""The webhook process's background work: gates, Services and notices."""
