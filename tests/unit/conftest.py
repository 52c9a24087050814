import pytest

from webhook.scheduling.cycle import cycle


@pytest.fixture
def plans(monkeypatch):
    """The name of the job that each plan was made for."""
    made, decide = [], cycle.decide

    def counting(batch, given):
        made.append(batch.pods[0].labels["app"])
        return decide(batch, given)

    monkeypatch.setattr(cycle, "decide", counting)
    return made
