"""The ledger of room, plans and waiting jobs. No I/O; the clock is injected."""
