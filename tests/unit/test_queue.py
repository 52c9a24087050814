import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from sandbox.waiting import wait_for
from webhook.cluster.client import ApiError
from webhook.cluster.queue import WorkQueue

HOUR = 3600


def drained(queue, handled):
    """With one worker, all that was due before has been handled once this has."""
    queue.add("last")
    wait_for(lambda: "last" in handled, "the queue to drain")
    return handled[: handled.index("last")]


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ([("a", 0), ("b", 0), ("a", 0), ("c", 0)], ["a", "b", "c"]),
        ([("a", HOUR), ("b", 0)], ["b"]),
        ([("a", HOUR), ("b", 0), ("a", 0)], ["b", "a"]),
        ([("a", 0), ("a", HOUR)], ["a"]),
    ],
    ids=["merged, in order", "not before its time", "brought forward", "never put off"],
)
def test_a_key_is_handled_once_at_its_earliest_time(added, expected):
    handled = []
    queue = WorkQueue("test", handled.append)
    for key, after in added:
        queue.add(key, after)

    queue.start(workers=1)

    assert drained(queue, handled) == expected


def test_ensure_leaves_a_backoff_alone():
    now, tries = [0.0], []

    def handle(key):
        tries.append(now[0])
        raise ApiError(429, "busy", retry_after=2)

    queue = WorkQueue("test", handle, lambda: now[0])
    for now[0] in range(5):
        queue.ensure("a")
        queue.run_next()

    assert tries == [0, 2, 4]


def test_a_key_added_while_it_is_handled_is_handled_once_more():
    handled = []

    def handle(key):
        if not handled:
            queue.add(key)
            queue.add(key)
        handled.append(key)

    queue = WorkQueue("test", handle)
    queue.start(workers=1)
    queue.add("a")
    wait_for(lambda: len(handled) == 2, "the second pass")

    assert drained(queue, handled) == ["a", "a"]


@pytest.mark.parametrize("error", [ApiError(409, "conflict"), KeyError("a bug")], ids=repr)
def test_a_failing_key_is_retried_ever_more_slowly(error):
    attempts = []

    def handle(key):
        attempts.append(time.monotonic())
        if len(attempts) < 4:
            raise error

    queue = WorkQueue("test", handle)
    queue.start(workers=1)
    queue.add("a")
    wait_for(lambda: len(attempts) == 4, "success")

    assert all(later - earlier >= 0.05 * 2**turn for turn, (earlier, later) in enumerate(pairwise(attempts)))


def test_a_stuck_key_holds_up_no_other():
    freed, handled = threading.Event(), []
    queue = WorkQueue("test", lambda key: freed.wait() if key == "stuck" else handled.append(key))
    queue.start(workers=2)
    for key in ("stuck", "a", "stuck", "b"):
        queue.add(key)

    assert drained(queue, handled) == ["a", "b"]
    freed.set()


def test_hurried_keys_go_first_and_are_waited_for():
    handled = []
    queue = WorkQueue("test", handled.append)
    for key, after in (("a", 0), ("b", 0), ("c", HOUR)):
        queue.add(key, after)

    queue.hurry(["c", "b"], timeout=0)
    queue.start(workers=1)
    queue.hurry(["d", "e"], timeout=HOUR)

    assert "d" in handled
    assert [key for key in drained(queue, handled) if key in "abc"] == ["c", "b", "a"]


def test_the_caller_of_run_now_gets_the_error_and_the_key_is_free_again():
    queue = WorkQueue("test", lambda key: 1 / key)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            queue.run_now(0)


@pytest.mark.parametrize("seed", range(5))
def test_no_change_is_lost_and_no_key_is_handled_twice_at_once(seed):
    locks = [threading.Lock() for _ in range(6)]
    wanted, written, overlaps, counting = Counter(), Counter(), [], threading.Lock()
    faults = random.Random(seed)

    def handle(key):
        if not locks[key].acquire(blocking=False):
            overlaps.append(key)
            return
        seen = wanted[key]
        time.sleep(0.0002)  # lets other threads in
        if fails := threading.current_thread().name == "test" and faults.random() < 0.1:
            seen = written[key]
        written[key] = seen
        locks[key].release()
        if fails:
            raise ApiError(500, "try again")

    def change(rng):
        for key in rng.choices(range(len(locks)), k=100):
            with counting:
                wanted[key] += 1
            if rng.random() < 0.2:
                queue.run_now(key)
            else:
                queue.add(key, rng.choice([0, 0, 0.001, 0.01]))

    queue = WorkQueue("test", handle)
    queue.start(workers=3)
    with ThreadPoolExecutor() as pool:
        list(pool.map(change, [random.Random(f"{seed} {thread}") for thread in range(4)]))

    wait_for(lambda: written == wanted, "the last change of each key to be written")
    assert not overlaps
