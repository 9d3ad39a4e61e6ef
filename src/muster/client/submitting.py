"""Create a run, and what must exist before it."""

from contextlib import suppress

from muster.client import lookup
from muster.client.actions import delete
from muster.client.companions import Companions
from muster.client.submission import Submission
from muster.client.target import Note, Target
from muster.errors import AlreadyExists, Forbidden, MusterError, NotFound
from muster.frameworks.run import Run
from muster.jobs.overrides import secret_name
from muster.jobs.status import Status
from muster.resources import NAMESPACE


async def create_namespace(target: Target, name: str) -> None:
    if target.is_local:  # here a namespace is only a part of a name
        return
    try:
        # One who may not create namespaces may still be using one that exists.
        await target.backend.get(NAMESPACE, None, name)
    except (NotFound, Forbidden):
        with suppress(AlreadyExists):
            await target.backend.create(NAMESPACE.new(name))


async def namesakes(target: Target, run: Run, *, replace: bool) -> list[Run]:
    """The runs that have to go first. Those of other kinds count, as their pods' names clash."""
    found = await lookup.namesakes(target, run)
    if found and not replace:
        raise AlreadyExists(
            f"{found[0]} already exists ({Status(found[0]).state})\n"
            "  fix: pass --replace to delete it first, or --name to run beside it"
        )
    if found:
        with suppress(AlreadyExists):  # a run that would be refused must not cost the old one
            await target.backend.create(run.obj, dry_run=True)
    return found


async def make_room(target: Target, old_runs: list[Run], note: Note) -> None:
    for old in old_runs:
        note(f"Deleting the old {old}")
        await delete(target, old)


async def submit(target: Target, submission: Submission, *, detach: bool, note: Note) -> Run:
    run, companions = submission.run, Companions(target.backend)
    objects = [document.obj for document in submission.companions]
    if variables := list(submission.wishes.overrides.secrets):
        objects.append(target.secret(secret_name(run.name), run.namespace, variables))
    try:
        for obj in objects:
            await companions.provide(obj)
        run = await target.start(submission, detach=detach, note=note)
    except MusterError:
        with suppress(MusterError):
            await companions.withdraw()
        raise
    await companions.hand_to(run)
    return run
