from copy import deepcopy

import pytest

from muster.manifest.saved import as_submitted

JOB = {"apiVersion": "batch/v1", "kind": "Job"}
CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
UID = {"batch.kubernetes.io/controller-uid": "u-1"}
GENERATED = {**UID, "controller-uid": "u-1", "batch.kubernetes.io/job-name": "a", "job-name": "a"}


def test_a_saved_job_loses_what_the_server_added():
    saved = {
        **JOB,
        "metadata": {
            "name": "a",
            "namespace": "team",
            "uid": "u-1",
            "resourceVersion": "7",
            "creationTimestamp": "2025-01-01T00:00:00Z",
            "labels": GENERATED,
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
        },
        "spec": {
            "selector": {"matchLabels": UID},
            "template": {"metadata": {"labels": {**GENERATED, "app": "a"}}},
        },
        "status": {"succeeded": 1},
    }
    before = deepcopy(saved)
    assert as_submitted(saved) == {
        **JOB,
        "metadata": {"name": "a", "namespace": "team"},
        "spec": {"template": {"metadata": {"labels": {"app": "a"}}}},
    }
    assert saved == before


def test_a_claim_loses_its_binding():
    annotations = {
        "pv.kubernetes.io/bind-completed": "yes",
        "pv.kubernetes.io/bound-by-controller": "yes",
    }
    saved = {**CLAIM, "metadata": {"annotations": annotations}, "spec": {"volumeName": "pvc-1"}}
    assert as_submitted(saved) == {**CLAIM, "metadata": {}, "spec": {}}


UNTOUCHED = {
    "a chosen volume": {**CLAIM, "spec": {"volumeName": "datasets"}},
    "a manual selector": {
        **JOB,
        "spec": {"manualSelector": True, "selector": {"matchLabels": UID}},
    },
    "the author's job-name": {**JOB, "metadata": {"labels": {"job-name": "mine"}}},
    "wrong types": {**JOB, "metadata": "a", "spec": [1]},
}


@pytest.mark.parametrize("obj", UNTOUCHED.values(), ids=UNTOUCHED)
def test_what_the_author_wrote_stays(obj):
    assert as_submitted(obj) == obj
