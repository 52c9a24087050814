"""Parameters that run in `make test-slow`, where their siblings run in `make test`."""

import pytest


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def seeds(count, quick):
    """`range(count)`, of which only the first `quick` are in `make test`."""
    return [*range(quick), *map(slow, range(quick, count))]
