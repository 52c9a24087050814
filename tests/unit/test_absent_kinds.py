"""How often an informer asks for a kind that the cluster does not serve."""

from unittest.mock import Mock

import pytest

from webhook.cluster import informer
from webhook.cluster.client import ApiError
from webhook.model.meta import Object


@pytest.mark.parametrize(("options", "least", "most"), [({}, 1, 3), ({"absent_seconds": 30}, 15, 30)])
def test_an_absent_kind_is_asked_for_as_often_as_the_caller_says(monkeypatch, options, least, most):
    monkeypatch.setattr(informer, "pages", Mock(side_effect=ApiError(404, "not found")))
    watching = informer.Informer(Mock(), "NodeDelay", Object, lambda each: each, Mock(), optional=True, **options)
    watching._stopped = stopped = Mock(wait=Mock(side_effect=[False, True]))

    watching._run()

    assert least <= stopped.wait.call_args.args[0] <= most
    assert watching.is_current
