"""What `closeknit scheduler-config` prints, and what it refuses."""

import pytest
import yaml

from tests.views_support import run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--url=127.0.0.1:8888"], "is not a URL"),
        (["--url=http://127.0.0.1:port"], "is not a URL"),
        (["--url=http://127.0.0.1:8888/?x=1"], "is not a URL"),
        (["--url=https://extender:8888"], "needs --ca-file"),
        (["--url=http://127.0.0.1:8888", "--ca-file=ca.crt"], "need an https URL"),
        (["--url=https://extender:8888", "--ca-file=ca.crt", "--cert-file=tls.crt"], "go together"),
    ],
)
def test_a_configuration_that_would_not_work_is_refused(flags, cause):
    result = run("scheduler-config", *flags, status=2)

    assert result.stdout == ""
    assert cause in result.stderr


def test_the_clusters_own_profile_is_kept_as_it_is():
    config = yaml.safe_load(run("scheduler-config", "--url=http://127.0.0.1:8888/", "--default-scheduler").stdout)

    assert config["profiles"][0] == {"schedulerName": "default-scheduler"}
    assert config["extenders"][0]["urlPrefix"] == "http://127.0.0.1:8888"
    assert "leaderElection" not in config
