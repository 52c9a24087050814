from random import Random
from types import SimpleNamespace

import pytest

from webhook.model.resources import fits, lacking, less, total
from webhook.placement.placeholders import SPARE_SLOTS, Add, next_step

NODE = {"cpu": 12, "memory": 12, "pods": 20}


@pytest.mark.parametrize("seed", range(30))
def test_placeholders_reach_exactly_the_room_wanted_and_say_when_they_expose_it(seed):
    rng, present = Random(seed), []
    for turn in range(10):
        wanted = {"cpu": rng.randint(1, 8), "memory": rng.randint(1, 8), "pods": rng.randint(1, 4)} if turn < 9 else {}
        for moment in range(30):
            held = total(pod.request for pod in present)
            step = next_step(wanted, present, less(NODE, held))
            if step is None:
                break
            if isinstance(step, Add):
                assert fits(total([held, *step.requests]), NODE)
                made = enumerate(step.requests)
                present += [SimpleNamespace(name=f"{n}", created=(turn, moment), request=asks) for n, asks in made]
            else:
                present = [pod for pod in present if pod is not step.pod]
                assert step.exposes == bool(lacking(wanted, total(pod.request for pod in present)))
        held, slots = total(pod.request for pod in present), wanted.get("pods", 0)
        assert held | {"pods": slots} == wanted | {"pods": slots}
        assert slots <= len(present)
        assert len(present) <= slots + SPARE_SLOTS or not fits(wanted | {"pods": 1}, less(NODE, held))
        assert step is None
