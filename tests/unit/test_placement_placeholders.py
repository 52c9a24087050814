from random import Random
from types import SimpleNamespace

import pytest

from webhook.model.resources import fits, less, total
from webhook.placement.placeholders import SPARE_SLOTS, Add, at_least, next_step, room_of, shortfall, widest

NODE = {"cpu": 12, "memory": 12, "pods": 20}


def random_room(rng, priorities):
    most = 8 // len(priorities)
    return {
        priority: {"cpu": rng.randint(1, most), "memory": rng.randint(1, most), "pods": rng.randint(1, most // 2)}
        for priority in priorities
    }


@pytest.mark.parametrize("seed", range(60))
def test_placeholders_reach_exactly_the_room_wanted_and_say_when_they_expose_it(seed):
    rng, present = Random(seed), []
    for turn in range(10):
        wanted = (
            random_room(rng, rng.sample([-10, 0, 1000], rng.randint(1, 2)) if seed % 2 else [0]) if turn < 9 else {}
        )
        for moment in range(40):
            held = total(pod.request for pod in present)
            step = next_step(wanted, present, less(NODE, held))
            if step is None:
                break
            if isinstance(step, Add):
                assert fits(total([held, *step.requests]), NODE)
                present += [
                    SimpleNamespace(name=f"{n}", created=(turn, moment), request=asks, priority=step.priority)
                    for n, asks in enumerate(step.requests)
                ]
            else:
                present = [pod for pod in present if pod is not step.pod]
                assert step.exposes == bool(shortfall(wanted, room_of(present)))
        assert step is None
        assert room_of(present).keys() == wanted.keys()
        for priority, amount in room_of(present).items():
            slots, merged = wanted[priority]["pods"], wanted[priority] | {"pods": 1}
            assert amount | {"pods": slots} == wanted[priority]
            assert slots <= amount["pods"]
            assert amount["pods"] <= slots + SPARE_SLOTS or not fits(merged, less(NODE, held))


@pytest.mark.parametrize(
    ("rooms", "shared"),
    [
        ([{0: 3}, {0: 2}], {0: 3}),
        ([{9: 3}, {0: 2}], {9: 3}),
        ([{9: 1}, {0: 3}], {9: 1, 0: 2}),
        ([{9: 1, 0: 1}, {5: 2}], {9: 1, 5: 1}),
    ],
)
def test_shared_room_has_each_priority_only_as_far_as_its_pods_need(rooms, shared):
    found = widest([{priority: {"cpu": cpu} for priority, cpu in room.items()} for room in rooms])

    assert found == {priority: {"cpu": cpu} for priority, cpu in shared.items()}
    assert at_least(found, 0) == {"cpu": max(sum(room.values()) for room in rooms)}
