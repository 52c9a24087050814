"""What `move-after` may say, and where."""

import pytest

from tests.builders import daemon_set, deployment, indexed_job, plain_job, pod, stateful_set
from tests.training_support import DeniedError, Namespace, cron_job
from webhook.model.intent import intent_of
from webhook.model.meta import typed
from webhook.model.pods import Pod

NEAR = {"max_delay": "node/a=5ms"}
MOVED = NEAR | {"move_after": "60s"}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("60s", 60), ("5m", 300), ("1m30s", 90), (" 1.5H ", 5400), ("1h0m1s", 3601), ("500ms", 0.5), ("0s", 0)],
)
def test_a_duration(text, seconds):
    assert intent_of(typed(pod("p", move_after=text, **NEAR), Pod)).move_after == seconds


@pytest.mark.parametrize(
    "text", ["", "60", "-5s", "s", "1d", "30s1m", "1m30", "1e3s", "never", "\u0663s", "9" * 400 + "s"]
)
def test_a_malformed_duration(text):
    with pytest.raises(DeniedError, match=r"move-after: .*such as 60s, 5m or 1m30s"):
        Namespace(deployment("d", move_after=text, **NEAR))


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (deployment("d", move_after="60s"), "without a delay bound"),
        (indexed_job("w", 2, job="j", **MOVED), "on a task of a job"),
        (deployment("d", movable="false", **MOVED), 'with closeknit.io/movable: "false"'),
    ],
)
def test_it_is_refused_where_other_keys_leave_it_no_effect(manifest, cause):
    with pytest.raises(DeniedError, match=f"move-after has no effect {cause}"):
        Namespace(manifest)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (pod("p", **MOVED), "no controller would replace this pod"),
        (daemon_set("d", spec={"nodeSelector": {"site": "a"}}, **MOVED), "a DaemonSet's pod belongs to its node"),
        (plain_job("j", **MOVED), "a Job's pod would lose its work"),
        (cron_job(plain_job("j", **MOVED)), "a Job's pod would lose its work"),
    ],
)
def test_a_workload_that_is_never_moved_gets_a_warning(manifest, cause):
    (warning,) = Namespace().apply(manifest)
    assert f"move-after has no effect, because {cause}" in warning


@pytest.mark.parametrize(
    "manifest",
    [
        deployment("d", **MOVED),
        stateful_set("s", 1, backup="false", **MOVED),
        deployment("d", move_after="60s", labels={"delay_a": "5"}, spec={"schedulerName": "closeknit"}),
    ],
)
def test_a_workload_that_can_be_moved_gets_none(manifest):
    assert Namespace().apply(manifest) == []
