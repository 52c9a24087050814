"""Checks an installation, and says how to fix each fault."""

from webhook.inspection.checkup import Checkup
from webhook.inspection.state import ClusterState
from webhook.views.doctor import admission, bounds, features, network, scheduler
from webhook.views.doctor.findings import Finding


def examine(snapshot: ClusterState, checkup: Checkup) -> list[Finding]:
    checks = {
        "webhook": admission.webhook(snapshot, checkup),
        "certificate": admission.certificate(snapshot, checkup),
        "scheduler": scheduler.scheduler(snapshot, checkup),
        "features": features.features(snapshot, checkup.feature_gates),
        "levels": network.levels(snapshot),
        "delays": network.delays(snapshot),
        "agents": network.agents(snapshot),
        "bounds": bounds.bounds(snapshot),
        "backups": bounds.backups(snapshot),
        "pods": admission.pods(snapshot, checkup),
    }
    return [Finding(check, *verdict) for check, verdicts in checks.items() for verdict in verdicts]
