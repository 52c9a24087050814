"""How often an informer asks for a kind that the cluster does not serve."""

from unittest.mock import Mock

import pytest

from webhook.cluster import informer
from webhook.cluster.client import ApiError
from webhook.model.meta import Object


@pytest.mark.parametrize(("kind", "least", "most"), [("NodeDelay", 1, 3), ("ResourceSlice", 15, 30)])
def test_a_built_in_kind_is_asked_for_less_often_than_a_custom_one(monkeypatch, kind, least, most):
    monkeypatch.setattr(informer, "pages", Mock(side_effect=ApiError(404, "not found")))
    watching = informer.Informer(Mock(), kind, Object, lambda each: each, Mock(), optional=True)
    watching._stopped = stopped = Mock(wait=Mock(side_effect=[False, True]))

    watching._run()

    assert least <= stopped.wait.call_args.args[0] <= most
    assert watching.is_current
