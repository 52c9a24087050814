import random

import pytest

from webhook.model.meta import typed
from webhook.model.selectors import LabelSelector, NodeSelector, Requirement


@pytest.mark.parametrize(
    ("operator", "values", "label", "expected"),
    [
        ("In", ["a", "b"], "b", True),
        ("In", ["a"], "A", False),
        ("In", [""], "", True),
        ("In", [""], None, False),
        ("NotIn", ["a"], "a", False),
        ("NotIn", ["a"], "b", True),
        ("NotIn", ["a"], None, True),
        ("Exists", [], "", True),
        ("Exists", [], None, False),
        ("DoesNotExist", [], "", False),
        ("DoesNotExist", [], None, True),
        ("Gt", ["9"], "10", True),
        ("Gt", ["10"], "10", False),
        ("Gt", ["-1"], "0", True),
        ("Lt", ["10"], "009", True),
        ("Lt", ["10"], "10", False),
        ("Lt", ["10"], None, False),
        ("Lt", ["10"], "1.5", False),
        ("Lt", ["ten"], "1", False),
        ("Gt", ["1", "2"], "5", False),
        ("Gt", [], "5", False),
        ("Gt", ["1"], "1_000", False),
        ("Gt", ["1"], str(2**63), False),
        ("in", ["a"], "a", False),
    ],
)
def test_one_requirement(operator, values, label, expected):
    labels = {"other": "a"} | ({} if label is None else {"key": label})

    assert Requirement("key", operator, tuple(values)).matches(labels) is expected


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": values}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], False),
        ([{}], False),
        ([{}, {"matchExpressions": [rule("gpu", "Exists")]}], True),
        ([{"matchExpressions": [rule("gpu", "Exists"), rule("zone", "Exists")]}], False),
        ([{"matchFields": [rule("metadata.name", "In", "n1")]}], True),
        ([{"matchFields": [rule("metadata.name", "NotIn", "n1")], "matchExpressions": [rule("gpu", "Exists")]}], False),
        ([{"matchExpressions": [rule("metadata.name", "In", "n1")]}], False),
    ],
)
def test_a_node_must_meet_all_of_some_term_that_is_not_empty(terms, expected):
    assert typed({"nodeSelectorTerms": terms}, NodeSelector).matches("n1", {"gpu": "a100"}) is expected


def test_a_label_selector_picks_what_set_algebra_does():
    rng = random.Random(1)
    keys, values = "abc", ["", "x", "y"]
    objects = [{key: rng.choice(values) for key in rng.sample(keys, rng.randint(0, 3))} for _ in range(60)]
    everything = set(range(len(objects)))

    def having(key, allowed):
        return {number for number in everything for value in allowed if (key, value) in objects[number].items()}

    for _ in range(300):
        labels = {key: rng.choice(values) for key in rng.sample(keys, rng.randint(0, 2))}
        expected = everything.intersection(*(having(key, [value]) for key, value in labels.items()))
        rules = []
        for key in rng.choices(keys, k=rng.randint(0, 3)):
            operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
            listed = rng.sample(values, rng.randint(1, 2)) if operator.endswith("In") else []
            rules.append(rule(key, operator, *listed))
            found = having(key, listed or values)
            expected = expected - found if "Not" in operator else expected & found
        selector = typed({"matchLabels": labels, "matchExpressions": rules or None}, LabelSelector)

        assert {number for number in everything if selector.matches(objects[number])} == expected, selector
