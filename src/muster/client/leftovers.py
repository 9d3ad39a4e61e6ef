"""What this machine keeps of a cluster's runs, which kubectl or a time to live may delete."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from muster.backends.archive import Archive
from muster.backends.home import Home
from muster.frameworks.run import Run
from muster.objects import labels_of
from muster.tuning.labels import EXPERIMENT

_ORIGIN = "origin.json"
_VERSION = 1


def note_origin(archive: Archive, cluster: str, run: Run) -> None:
    """A trial's logs outlast its job, so they are kept for as long as its Experiment."""
    search = labels_of(run.obj).get(EXPERIMENT)
    origin = {"version": _VERSION, "cluster": cluster, "namespace": run.namespace}
    origin |= {"kind": "Experiment", "name": search} if search else {"kind": run.kind}
    with suppress(OSError):
        archive.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (archive.folder / _ORIGIN).open("x") as file:
            json.dump(origin, file)


def noted(home: Home) -> list[Path]:
    """Ask before the runs are listed: a run that is created in between is in neither."""
    return list(home.logs("").glob(f"*/{_ORIGIN}"))


def remove_orphans(
    home: Home,
    notes: Sequence[Path],
    cluster: str,
    namespace: str | None,
    kinds: Collection[str],
    runs: Sequence[Run],
) -> None:
    """`runs` are all that the cluster has of these kinds in the namespace, or in every one."""
    uids = {run.uid for run in runs}
    names = {(run.kind, run.namespace, run.name) for run in runs}
    for note in notes:
        with suppress(OSError, ValueError, KeyError, TypeError):
            origin, uid = json.loads(note.read_text()), note.parent.name
            was_looked_for = (
                (origin["version"], origin["cluster"]) == (_VERSION, cluster)
                and namespace in (None, origin["namespace"])
                and origin["kind"] in kinds
            )
            keeper = (origin["kind"], origin["namespace"], origin.get("name"))
            if was_looked_for and uid not in uids and keeper not in names:
                Archive(home, uid).remove()
