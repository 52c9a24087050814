"""How the benchmarks print their figures."""

from collections.abc import Sequence
from statistics import median

import click


def title(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)


def row(label: object, *cells: object) -> None:
    click.echo(f"{label!s:<34}" + "".join(f"{cell!s:>22}" for cell in cells))


def narrow_row(*cells: object) -> None:
    click.echo("".join(f"{cell!s:>14}" for cell in cells))


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, with the least and the greatest."""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def ratios(ours: Sequence[float], baseline: Sequence[float]) -> str:
    """Of runs that were made side by side."""
    return spread([one / other for one, other in zip(ours, baseline, strict=True)], 2)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]
