"""The base of the values that -o json prints."""

import msgspec


class View(msgspec.Struct, rename="camel", frozen=True):
    """Field names are released interface (docs/cli.md)."""
