"""Bring a job's outputs to where the user wants them."""

import asyncio
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from muster.client.following.tracking import JobTracker
from muster.client.moving import workspaces
from muster.client.moving.workspaces import Workspace
from muster.client.observer import Observer
from muster.client.targets.target import Target
from muster.control.fan_out import for_each
from muster.errors import Conflict, InvalidInput, NotFound
from muster.frameworks.job import Job
from muster.jobs.members import Member, Phase
from muster.jobs.status import Status
from muster.transfer.copying import Goal, Origin, copy
from muster.transfer.kit.index import THREADS
from muster.transfer.movers import Here
from muster.transfer.request import InBucket, OnClaim, locate, refuse_shared_places
from muster.transfer.shipment import FETCHED, Order, Shipment

_LAST_WRITES_SECONDS = 45


async def fetch(
    target: Target, job: Job, chosen: Mapping[str, str], observer: Observer
) -> dict[str, str]:
    """Where each output now is. `chosen` overrides the places that were named at the start."""
    shipment = Shipment.of(job.obj)
    if shipment is None or not shipment.outputs:
        raise InvalidInput(f"{job} has no outputs to fetch\n  fix: run it with --output NAME=DIR")
    for name in chosen.keys() - set(shipment.outputs):
        raise InvalidInput(f"{job} has no output {name}\n  fix: use {', '.join(shipment.outputs)}")
    archive = target.archive(job)
    order = Order.load(archive.folder) if archive else None
    named = {**(order.transfers.outputs if order else {}), **chosen}
    wanted = {name: named.get(name, name) for name in shipment.outputs}
    refuse_shared_places(wanted)
    places = {name: locate(text) for name, text in wanted.items()}

    if is_final := Status(job).finished:
        await _let_ranks_save(target, job)
    mounts = order.mounts if order else {}
    async with workspaces.reach(target, job, shipment, mounts, observer) as space:
        for name, place in places.items():
            if isinstance(place, OnClaim):
                raise InvalidInput("an output is fetched to a folder or to s3://, not to a claim")
            if isinstance(place, InBucket):
                await _to_bucket(space, shipment, name, place, observer)
            else:
                await _to_folder(space, shipment, name, place, observer)
    if is_final:
        with suppress(NotFound, Conflict):
            marks = {"uid": job.uid, "annotations": {FETCHED: "true"}}
            job.obj.update(await target.backend.patch(job.obj, {"metadata": marks}))
    return {name: str(place) for name, place in places.items()}


async def _let_ranks_save(target: Target, job: Job) -> None:
    """A job is over before its other ranks have stopped, and they may save as they do."""

    def is_at_work(member: Member) -> bool:
        return member.at_work and member.phase is Phase.RUNNING

    with suppress(TimeoutError):
        async with (
            asyncio.timeout(_LAST_WRITES_SECONDS),
            JobTracker(target, job).watching() as seen,
        ):
            await seen.until(
                lambda: seen.has_pods_in_view and not any(map(is_at_work, seen.members.values()))
            )


async def _to_folder(
    space: Workspace, shipment: Shipment, name: str, folder: Path, observer: Observer
) -> None:
    # The draft must be on the folder's own file system, for its files to appear at once.
    hidden = f".{name}.muster-partial"
    draft = folder / hidden if folder.is_dir() else folder.with_name(f".{folder.name}{hidden}")
    origin = Origin(space.mover, f"{space.root}/{shipment.output(name)}")
    goal = Goal(Here(), str(folder), str(draft), str(folder) if folder.is_dir() else None)
    await copy(origin, goal, space.depot, f"output {name}", observer.progress)


async def _to_bucket(
    space: Workspace, shipment: Shipment, name: str, place: InBucket, observer: Observer
) -> None:
    from muster.transfer.bucket import Bucket

    bucket = Bucket(place)
    with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
        folder = Path(scratch, name)
        await _to_folder(space, shipment, name, folder, observer)
        await for_each(
            filter(Path.is_file, folder.rglob("*")),
            lambda path: bucket.write(bucket.key(path.relative_to(folder).as_posix()), path),
            width=THREADS,
        )
