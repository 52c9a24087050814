from tests.builders import pod
from webhook.extender.pod_settings import PodSettings


def test_the_admins_labels_and_annotations_never_replace_the_extenders_own():
    settings = PodSettings({"part-of": "admin", "team": "a"}, {"safe-to-evict": "true", "note": "b"})

    made = settings.applied_to(pod("guard", labels={"part-of": "job"}, annotations={"safe-to-evict": "false"}))

    assert made["metadata"]["labels"] == {"part-of": "job", "team": "a"}
    assert made["metadata"]["annotations"] == {"safe-to-evict": "false", "note": "b"}
