"""CEL selectors. The end-to-end tests hold some of these to kube-scheduler."""

import pytest

from tests.device_support import SELECTORS, attribute, gpu, of_model, resource_slice
from webhook.model.devices import ResourceSlice
from webhook.model.meta import typed
from webhook.placement.devices.objects import device_object_info
from webhook.placement.devices.selectors import Selector


def devices(*made):
    return device_object_info(typed(resource_slice("n", list(made)), ResourceSlice)).devices


@pytest.mark.parametrize(("expression", "answer"), SELECTORS.items())
def test_an_expression_means_what_it_does_to_kubernetes(expression, answer):
    assert Selector(expression).matches(*devices(gpu("gpu-0"))) is answer


UNKNOWN = {
    "an absent attribute": f"{attribute('nope')} == 1",
    "no truth value": attribute("productName"),
    "not CEL": "device.driver ==",
    "empty": "",
    "a bad quantity": "quantity('40 GB').isLessThan(quantity('1'))",
    "a bad version": "semver('570').major() == 570",
    "a version and a quantity": f"{attribute('driverVersion')}.isLessThan(quantity('1'))",
    "a bad pattern": "device.driver.matches('(')",
    "a Unicode class": r"device.driver.matches('\\pL')",
    "a Unicode class in parts": r"device.driver.matches('\\' + 'pL')",
    "a loop": "[1, 2].all(n, n > 0)",
    "a loop behind a comment": "[1, 2].all // (\n (n, n > 0)",
    "a function that grows its text": "device.driver.replace('', device.driver) != ''",
    "text that doubles": "cel.bind(a, device.driver + device.driver, a + a) != ''",
    "many bindings": "cel.bind(a, [1, 1], cel.bind(b, [a, a], cel.bind(c, [b, b], c == c)))",
    "too long": " && ".join(["true"] * 500),
    "nested too deeply": "(" * 900 + "true" + ")" * 900,
}


@pytest.mark.parametrize("expression", UNKNOWN.values(), ids=UNKNOWN)
def test_what_fails_or_might_take_long_is_unknown(expression):
    assert Selector(expression).matches(*devices(gpu("gpu-0"))) is None


def test_devices_that_differ_in_what_it_reads_use_up_its_budget_and_others_do_not():
    many = devices(*(gpu(f"gpu-{number}") for number in range(300)))
    padding = " " * 1000

    by_model = list(map(Selector(of_model("H100") + padding).matches, many))
    by_uuid = list(map(Selector(f"{attribute('uuid')} == 'gpu-1'" + padding).matches, many))

    assert by_model == [True] * 300
    assert (by_uuid[:3], by_uuid[-1]) == ([False, True, False], None)


def test_the_expressions_of_one_request_share_its_budget():
    many = devices(*(gpu(f"gpu-{number}") for number in range(300)))

    answers = list(map(Selector(*(f"{attribute('uuid')} != 'gpu-{n}'" for n in range(32))).matches, many))

    assert (answers[31:33], answers[-1]) == ([False, True], None)


def test_an_expression_that_fails_a_device_counts_beside_one_that_is_unknown():
    selector = Selector("[1].all(n, true)", of_model("H100"))

    assert list(map(selector.matches, devices(gpu("a"), gpu("b", "L4")))) == [None, False]
