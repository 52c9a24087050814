import math
import random
from fractions import Fraction

import pytest
from kubernetes.utils import parse_quantity

from webhook.model.quantity import NANO, nanos, scheduler_units, written
from webhook.model.refusal import Refusal

LARGEST = (2**63 - 1) * NANO
SUFFIXES = ["", *"numkMGTPE", *(letter + "i" for letter in "KMGTPE"), "e3", "E2", "e-4", "e+1"]


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        ("0", 0),
        ("500m", NANO // 2),
        ("1.", NANO),
        (".5", NANO // 2),
        ("+1k", 1000 * NANO),
        ("-1.5", -3 * NANO // 2),
        ("007", 7 * NANO),
        ("1.5Gi", 3 * 2**29 * NANO),
        ("1E", 10**18 * NANO),
        ("1E3", 1000 * NANO),
        ("0.1n", 1),
        ("-0.1n", -1),
        ("16Ei", LARGEST),
        ("1e2000000000", LARGEST),
        ("1e-2000000000", 1),
        ("0e5000", 0),
        (" 2 ", 2 * NANO),
        (2, 2 * NANO),
        (0.1, NANO // 10),
        (1e-07, 100),
    ],
)
def test_values(quantity, expected):
    assert nanos(quantity) == expected


@pytest.mark.parametrize(
    "quantity",
    [
        *["", ".", "m", "1K", "1ki", "1KB", "1gi", "1e3Ki", "1e", "1e1.5"],
        *["1 Gi", "1,5", "1_000", "1/2", "0x10", "--1"],
        *["NaN", "Infinity", "\N{ARABIC-INDIC DIGIT THREE}", math.nan, math.inf],
        pytest.param("9" * 100_000, id="endless"),
    ],
)
def test_what_is_not_a_quantity_is_refused_with_the_form_expected(quantity):
    with pytest.raises(Refusal, match="such as 500m or 2Gi"):
        nanos(quantity)


def test_valid_quantities_agree_with_the_client_library():
    rng = random.Random(1)
    for _ in range(3000):
        number = rng.choice(["{0}", "{0}.", ".{1:04}", "{0}.{1}"]).format(rng.randrange(5000), rng.randrange(1000))
        text = rng.choice(["", "+", "-"]) + number + rng.choice(SUFFIXES)
        exact = Fraction(parse_quantity(text)) * NANO

        assert nanos(text) == min(math.ceil(abs(exact)), LARGEST) * (1 if exact > 0 else -1), text


def test_any_text_is_refused_or_means_what_it_does_to_the_client_library():
    rng = random.Random(2)
    accepted = 0
    for _ in range(10_000):
        text = "".join(rng.choices("0011259..+-eEKkMmiun_", k=rng.randint(0, 5)))
        try:
            value = nanos(text)
        except Refusal:
            continue
        accepted += 1
        assert abs(value) == min(math.ceil(abs(Fraction(parse_quantity(text))) * NANO), LARGEST), text
    assert accepted > 1000


@pytest.mark.parametrize(
    ("resource", "quantity", "units", "text"),
    [
        ("cpu", "1.5", 1500, "1500m"),
        ("cpu", "2000m", 2000, "2"),
        ("cpu", "1n", 1, "1m"),
        ("memory", "1500m", 2, "2"),
        ("memory", "1.5Gi", 3 * 2**29, "1536Mi"),
        ("memory", "1G", 10**9, "1000000000"),
        ("memory", "0Gi", 0, "0"),
        ("nvidia.com/gpu", "8", 8, "8"),
    ],
)
def test_scheduler_units_round_up_and_are_written_back(resource, quantity, units, text):
    assert scheduler_units(resource, nanos(quantity)) == units
    assert written(resource, units) == text
    assert scheduler_units(resource, nanos(text)) == units
