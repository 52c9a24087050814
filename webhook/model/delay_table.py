"""The round trips that an admin declares. `inputs.delay_table` reads them from CSV."""

# (row name, column name) to microseconds.
DelayTable = dict[tuple[str, str], int]
