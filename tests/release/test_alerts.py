"""The chart's alerts, evaluated by Prometheus' own engine."""

import json

import pytest

from tests.chart_support import NAMESPACE, alerts, render
from tests.packaging_support import run

MINUTES = 90
WORKLOAD = 'workload_namespace="shop",workload="deployment/till"'
HEALTHY = {
    'up{component="webhook",pod="a"}': "1+0",
    'up{component="webhook",pod="b"}': "0+0",
    'closeknit_certificate_expiry_timestamp_seconds{component="webhook"}': f"{10 * 86400}+0",
    'closeknit_certificate_expiry_timestamp_seconds{component="scheduler"}': "0+0",
    "closeknit_active{}": "1+0",
    'closeknit_active{instance="standby"}': "0+0",
    'closeknit_waiting{instance="standby",reason="NoRoom"}': "1+0",
    'closeknit_waiting{reason="NoRoom"}': "0+0",
    "closeknit_broken_bounds{}": "0+0",
    "closeknit_unmeasured_bounds{}": "0+0",
    "closeknit_uncovered_pods{}": "0+0",
    f'closeknit_unmeasured_bounds{{instance="standby",{WORKLOAD}}}': "1+0",
    'closeknit_agent_failing{task="label"}': "0+0",
    'closeknit_cache_age_seconds{kind="Pod"}': "60+0",
    'closeknit_cache_age_seconds{component="agent",kind="ProbeSet"}': "300+0",
    'closeknit_work_failures_total{queue="report"}': "7+0",
    'closeknit_request_seconds_count{route="/mutate",outcome="denied"}': "0+100",
    'closeknit_request_seconds_count{route="/mutate",outcome="error"}': "0+1",
    'closeknit_request_seconds_bucket{route="/mutate",le="1.0"}': "0+100",
    'closeknit_request_seconds_bucket{route="/mutate",le="5.0"}': "0+100",
    'closeknit_request_seconds_bucket{route="/mutate",le="+Inf"}': "0+100",
    'closeknit_request_seconds_bucket{route="/filter",outcome="held",le="1.0"}': "0+0",
    'closeknit_request_seconds_bucket{route="/filter",outcome="held",le="5.0"}': "0+10",
    'closeknit_request_seconds_bucket{route="/filter",outcome="held",le="+Inf"}': "0+10",
}
FAULTS = {
    "CloseknitWebhookDown": {'up{component="webhook",pod="a"}': "0+0"},
    "CloseknitExtenderDown": {"closeknit_active{}": "0+0"},
    "CloseknitCertificateExpiring": {'closeknit_certificate_expiry_timestamp_seconds{component="webhook"}': "86400+0"},
    "CloseknitWaiting": {'closeknit_waiting{reason="NoRoom"}': "1+0"},
    "CloseknitBoundBroken": {f"closeknit_broken_bounds{{{WORKLOAD}}}": "1+0"},
    "CloseknitBoundNotMeasured": {f"closeknit_unmeasured_bounds{{{WORKLOAD}}}": "1+0"},
    "CloseknitPodsUncovered": {f"closeknit_uncovered_pods{{{WORKLOAD}}}": "1+0"},
    "CloseknitAgentFailing": {'closeknit_agent_failing{task="label"}': "1+0"},
    "CloseknitCacheStale": {'closeknit_cache_age_seconds{kind="Pod"}': "100+0"},
    "CloseknitWritesFailing": {'closeknit_work_failures_total{queue="report"}': "0+4"},
    "CloseknitRequestsFailing": {'closeknit_request_seconds_count{route="/mutate",outcome="error"}': "0+20"},
    "CloseknitRequestsSlow": {'closeknit_request_seconds_bucket{route="/mutate",le="1.0"}': "0+90"},
}


@pytest.fixture(scope="module")
def rules():
    return alerts(render({"monitoring": {"enabled": True}, "agent": {"enabled": True}}))


def test_every_alert_has_a_case(rules):
    assert {rule["alert"] for rule in rules} == FAULTS.keys()


@pytest.mark.parametrize("alert", [None, *FAULTS])
def test_a_fault_fires_its_own_alert_and_no_other(rules, alert, tmp_path):
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }

    assert "SUCCESS" in evaluate(rules, FAULTS.get(alert, {}), {"promql_expr_test": [firing]}, tmp_path)


@pytest.mark.parametrize(
    ("alert", "metric", "summary"),
    [
        ("BoundBroken", "broken_bounds", "A running pod of {} is no longer within its delay bound."),
        (
            "BoundNotMeasured",
            "unmeasured_bounds",
            "A pod of {} has a delay bound that is not measured. See closeknit doctor.",
        ),
        (
            "PodsUncovered",
            "uncovered_pods",
            "A pod of {} has no backup room, so one node's failure could leave it Pending.",
        ),
    ],
)
def test_an_alert_names_its_workload_and_also_fires_for_those_past_the_limit(rules, alert, metric, summary, tmp_path):
    faults = {f"closeknit_{metric}{{{WORKLOAD}}}": "1+0", f"closeknit_{metric}{{}}": "3+0"}
    named = {"workload_namespace": "shop", "workload": "deployment/till"}
    expected = [
        {
            "exp_labels": {"namespace": NAMESPACE, "severity": "warning"} | labels,
            "exp_annotations": {"summary": summary.format(text)},
        }
        for labels, text in ((named, "deployment/till in shop"), ({}, "a further workload"))
    ]
    firing = {"alertname": f"Closeknit{alert}", "eval_time": f"{MINUTES}m", "exp_alerts": expected}

    assert "SUCCESS" in evaluate(rules, faults, {"alert_rule_test": [firing]}, tmp_path)


def evaluate(rules, faults, checks, directory):
    target = f'{{job="closeknit-metrics",namespace="{NAMESPACE}",'
    series = [
        {"series": name.replace("{", target), "values": f"{values}x{MINUTES}"}
        for name, values in (HEALTHY | faults).items()
    ]
    case = {"interval": "1m", "input_series": series} | checks
    (directory / "rules.json").write_text(json.dumps({"groups": [{"name": "closeknit", "rules": rules}]}))
    (directory / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [case]}))
    return run("promtool", "test", "rules", "test.json", cwd=directory)
