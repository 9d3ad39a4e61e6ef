import json

import pytest

from muster.backends.archive import Archive
from muster.backends.home import Home
from muster.client import leftovers
from muster.client.kinds import view
from muster.objects import merge_patch
from tests.support.manifests import pytorch_job
from tests.support.searches import experiment

KINDS = {"PyTorchJob", "Experiment"}


def stored(obj, uid, **metadata):
    return view(merge_patch(obj, {"metadata": {"uid": uid, "namespace": "n", **metadata}}))


JOB, NAMESAKE = stored(pytorch_job(), "job"), stored(pytorch_job(), "later")
SEARCH = stored(experiment(), "search")
TRIAL = stored(pytorch_job(), "trial", labels={"katib.kubeflow.org/experiment": SEARCH.name})


@pytest.mark.parametrize(
    ("listed", "kept"),
    [
        (("here", "n", KINDS, [JOB, SEARCH]), {"job", "trial"}),
        (("here", "n", KINDS, [NAMESAKE]), set()),
        (("here", None, KINDS, [JOB]), {"job"}),
        (("here", "n", {"PyTorchJob"}, []), {"trial"}),
        (("here", "other", KINDS, []), {"job", "trial"}),
        (("elsewhere", None, KINDS, []), {"job", "trial"}),
    ],
)
def test_logs_go_only_with_a_run_that_was_looked_for_and_not_found(tmp_path, listed, kept):
    home = Home(tmp_path)
    home.logs("local").mkdir(parents=True)
    for run in (JOB, TRIAL):
        leftovers.note_origin(Archive(home, run.uid), "here", run)
    notes = leftovers.noted(home)
    leftovers.note_origin(Archive(home, "newborn"), "here", JOB)
    leftovers.remove_orphans(home, notes, *listed)
    assert {each.name for each in home.logs("").iterdir()} == {*kept, "local", "newborn"}


@pytest.mark.parametrize(("cluster", "kept"), [("here", {"job"}), ("elsewhere", {"job", "trial"})])
def test_the_logs_of_trials_go_with_their_experiment(tmp_path, cluster, kept):
    home = Home(tmp_path)
    for run in (JOB, TRIAL):
        leftovers.note_origin(Archive(home, run.uid), "here", run)
    leftovers.remove_trials(home, cluster, SEARCH)
    assert {each.name for each in home.logs("").iterdir()} == kept


@pytest.mark.parametrize("field", ["kind", "name"])
def test_logs_whose_note_is_damaged_are_left_alone(tmp_path, field):
    home = Home(tmp_path)
    leftovers.note_origin(Archive(home, JOB.uid), "here", JOB)
    [note] = leftovers.noted(home)
    note.write_text(json.dumps({**json.loads(note.read_text()), field: []}))
    leftovers.remove_orphans(home, [note], "here", None, KINDS, [])
    assert note.exists()
