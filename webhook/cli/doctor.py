"""`closeknit doctor`."""

import click

from webhook.cli import kubectl, output
from webhook.cli.connection import connected
from webhook.cli.output import BAD, GOOD, WARN, Cell, Styled
from webhook.model.workloads import CONTROLLERS

_COLOURS = {"ok": GOOD, "warning": WARN, "fault": BAD}


@click.command("doctor")
@kubectl.formats()
@kubectl.whole_cluster
@kubectl.cluster
def command(form: str | None, **cluster: str | None) -> None:
    """Check the installation, and say how to fix each fault.

    It changes nothing. To see whether the API server reaches the webhook, it makes a dry run of a pod in the
    namespace. The exit status is 1 if there is a fault.

    \b
    Examples:
      closeknit doctor
      closeknit doctor --context staging -o json
    """
    from webhook.inspection.checkup import read_checkup
    from webhook.inspection.state import read_state
    from webhook.views.doctor import examine
    from webhook.views.doctor.findings import FAULT

    with connected(**cluster) as client:
        snapshot = read_state(client, skips=CONTROLLERS)
        findings = examine(snapshot, read_checkup(client, snapshot.installation))
    output.notes(snapshot.notes)
    if not output.document(form, findings):
        rows: list[list[Cell]] = []
        for finding in findings:
            rows.append([finding.check, Styled(finding.status, _COLOURS.get(finding.status)), finding.message])
            if finding.fix:
                rows.append([" ", " ", f"Fix: {finding.fix}"])
        output.table(["CHECK", "STATUS", "DETAIL"], rows)
    if any(finding.status == FAULT for finding in findings):
        raise click.exceptions.Exit(1)
