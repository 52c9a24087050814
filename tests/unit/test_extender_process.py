"""The extender's loop and its metrics, around a scheduler that is scripted or simulated."""

import logging
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from prometheus_client import CollectorRegistry

from tests.builders import racks, stateful_set
from tests.world import World
from webhook.extender import measuring, process
from webhook.extender.measuring import Measuring
from webhook.scheduling.probing.needs import AnchorNode, Needs, Survey
from webhook.scheduling.settings import Settings
from webhook.server.extender import SchedulerMetrics


@pytest.fixture
def clock(monkeypatch):
    fake = SimpleNamespace(now=0.0, monotonic=lambda: fake.now, time=lambda: fake.now, sleep=Mock())
    monkeypatch.setattr(process, "time", fake)
    return fake


@pytest.fixture
def extender(clock):
    made = process.Extender(SimpleNamespace(namespace="closeknit"), Settings(), "lease", "me", "pause")
    made.lease, made.informers, made.executor = SimpleNamespace(held=True), [], Mock()
    return made


def test_a_backlog_is_worked_off_in_slices_with_a_pause_after_each_and_few_collections(extender, clock):
    def step():
        clock.now += 0.005
        return True

    extender.scheduler.step = Mock(side_effect=step)

    while clock.now < 1:
        assert extender.run_once()

    assert clock.sleep.call_count == extender.scheduler.step.call_count
    assert 20 <= extender.executor.collect.call_count <= 40


def test_failing_decisions_stop_no_action_and_end_the_thread_only_if_they_last(extender, clock):
    extender.scheduler.step = Mock(side_effect=[KeyError, False, KeyError, KeyError, KeyError])
    for clock.now in (0, 1, 100, 120):
        extender.run_once()
    assert extender.executor.collect.call_count == 4

    clock.now = 131
    with pytest.raises(KeyError):
        extender.run_once()


@pytest.mark.parametrize("has_lease", [True, False])
def test_an_obsolete_node_delay_is_deleted_only_with_the_lease(has_lease):
    probing = SimpleNamespace(
        survey=lambda: Survey(Needs({}, {}, {}), {}, set()), obsolete_node_delays=lambda: ["gone"]
    )
    client, scheduler = Mock(), SimpleNamespace(probing=lambda: nullcontext(probing))

    Measuring(client, scheduler, lambda: has_lease).reconcile("probes")

    assert client.delete.called == has_lease


def test_a_deleted_probe_set_is_made_again_within_a_minute(clock, monkeypatch):
    monkeypatch.setattr(measuring, "time", clock)
    probing = SimpleNamespace(
        survey=lambda: Survey(Needs({"a": AnchorNode()}, {}, {}), {}, set()), obsolete_node_delays=list
    )
    client = Mock(find=Mock(return_value=None))
    loop = Measuring(client, SimpleNamespace(probing=lambda: nullcontext(probing)), lambda: True)

    created = []
    for clock.now in (0, 59, 60):
        loop.reconcile("probes")
        created.append(client.create.call_count)

    assert created == [1, 1, 2]


@pytest.fixture
def busy(extender):
    world = World(racks(r1=2))
    world.create(stateful_set("fits", 2, job="fits", gpus=1), stateful_set("waits", 3, job="waits", gpus=1))
    world.run(3)
    extender.scheduler = world.scheduler
    return extender


def test_each_transition_is_logged_once(busy, caplog):
    with caplog.at_level(logging.INFO):
        busy.run_once()
        busy.run_once()

    assert len([line for line in caplog.messages if "fits: Binding -> Scheduled, " in line]) == 1


def test_a_scrape_asks_the_scheduler_once(busy):
    busy.scheduler.metrics = Mock(wraps=busy.scheduler.metrics)
    registry = CollectorRegistry()
    registry.register(SchedulerMetrics(busy))

    samples = [sample for metric in registry.collect() for sample in metric.samples if sample.value]

    assert busy.scheduler.metrics.call_count == 1
    assert {(name, *labels.values()): value for name, labels, value, *_ in samples if "transition" not in labels} == {
        ("closeknit_active",): 1,
        ("closeknit_waiting", "NoRoom"): 1,
        ("closeknit_pod_groups", "Scheduled"): 1,
        ("closeknit_pod_groups", "Unschedulable"): 1,
    }
    assert "Scheduled" in {each.labels["phase"] for each in samples if each.name == "closeknit_transitions_total"}
