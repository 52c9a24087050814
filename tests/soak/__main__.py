"""Churn and faults, then a rest, a drain and a clean-up, with closeknit's promises checked throughout.

The seed fixes the random choices, but not the cluster's timing. The exit status is 1 after any violation.
"""

import faulthandler
import sys
from pathlib import Path

import click

from sandbox.cluster import Cluster
from sandbox.paths import STATE
from tests.soak import installation
from tests.soak.phases import Soak
from tests.soak.report import Report

_LONGEST_WITHOUT_CHURN = 900


@click.command(help=__doc__)
@click.option("--seed", default=1, show_default=True)
@click.option("--duration", default=240, show_default=True, help="Seconds of churn.")
@click.option("--jobs", default=22, show_default=True, help="The most jobs at once.")
@click.option("--mode", type=click.Choice(["second", "default"]), default="second", show_default=True)
@click.option("--faults/--no-faults", default=True, help="Whether to kill servers and fail nodes.")
@click.option("--timeline", type=Path, default=STATE / "soak.log", help="Where every step is written.")
def main(seed, duration, jobs, mode, faults, timeline):
    # If the run hangs, this ends it, and the sandbox's reaper kills what it had started.
    faulthandler.dump_traceback_later(duration + _LONGEST_WITHOUT_CHURN, exit=True)
    timeline.parent.mkdir(exist_ok=True)
    with timeline.open("w", buffering=1) as file, Cluster() as cluster:
        report = Report(file)
        status_port = installation.install(cluster, mode)
        Soak(cluster, report, seed, jobs, mode).run(duration, faults, status_port)
    click.echo(f"Seed {seed}, mode {mode}: {report.summary()}\nThe timeline is in {timeline}.")
    sys.exit(1 if report.violations else 0)


main()
