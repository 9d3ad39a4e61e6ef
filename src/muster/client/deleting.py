"""Delete a run together with what was made for it."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from muster.client import actions, lookup
from muster.client.observer import Observer
from muster.client.submitting.companions import edit_owners
from muster.client.targets.target import Target
from muster.errors import InvalidInput, MusterError, NotFound
from muster.frameworks.run import Run
from muster.jobs.status import State, Status
from muster.objects import annotations_of, labels_of
from muster.resources import CLAIM
from muster.transfer.shipment import FETCHED, WORKSPACE, Order, Shipment

_ORPHAN_SECONDS = 86400


def refuse_to_lose_outputs(target: Target, run: Run) -> None:
    shipment = _shipment(run)
    if not (shipment and shipment.outputs) or FETCHED in annotations_of(run.obj):
        return
    if target.is_local and target.home:
        root = target.home.workspace(shipment.workspace)
        has_any = any(any((root / shipment.output(name)).glob("*")) for name in shipment.outputs)
    else:
        has_any = any(map(Status(run).find, set(State) - {State.CREATED}))
    if has_any:
        raise InvalidInput(
            f"{run} has outputs that have not been fetched: {', '.join(shipment.outputs)}\n"
            f"  fix: `muster fetch {run.name}` once it has ended, or pass --force to lose them"
        )


async def delete(
    target: Target, run: Run, observer: Observer, *, heir: Shipment | None = None
) -> None:
    """`heir` belongs to a run that is about to take this one's place, and perhaps its workspace."""
    shipment, archive = _shipment(run), target.archive(run)
    order = Order.load(archive.folder) if archive and shipment else None
    is_inherited = bool(shipment and heir and heir.workspace == shipment.workspace)
    if shipment and shipment.claim and shipment.owns_claim and is_inherited:
        claim = await target.backend.get(CLAIM, run.namespace, shipment.claim)
        await edit_owners(
            target.backend, claim, lambda old: [o for o in old if o["uid"] != run.uid]
        )
    await actions.delete(target, run)
    await release(target, run, order.mounts if order else {}, observer, is_inherited=is_inherited)


async def release(
    target: Target,
    run: Run,
    mounts: dict[str, str],
    observer: Observer,
    *,
    is_inherited: bool = False,
) -> None:
    """Remove what was made for a run that does not exist, unless another run uses it."""
    shipment = _shipment(run)
    if shipment and target.is_local:
        await _release_folders(target, shipment, is_inherited=is_inherited)
    elif shipment and shipment.claim and not is_inherited:
        try:
            await _release_volume(target, run, shipment, mounts, observer)
        except MusterError as error:
            observer.note(f"some of what was sent for {run} is left: {error}")


def _shipment(run: Run) -> Shipment | None:
    try:
        return Shipment.of(run.obj)
    except InvalidInput:  # a damaged annotation must not make a run immortal
        return None


async def _release_folders(target: Target, shipment: Shipment, *, is_inherited: bool) -> None:
    assert target.home is not None
    runs = await lookup.list_runs(target, None, labels={WORKSPACE: None})
    used = {labels_of(run.obj)[WORKSPACE] for run in runs}
    root = target.home.workspace(shipment.workspace)
    is_shared = is_inherited or shipment.workspace in used
    doomed = [root / "runs" / shipment.run if is_shared else root]
    # Those of runs that their time to live removed. A young one may belong to a run being staged.
    doomed += [f for f in root.parent.glob("*") if f != root and f.name not in used and _is_old(f)]
    for folder in doomed:
        shutil.rmtree(folder, ignore_errors=True)


def _is_old(folder: Path) -> bool:
    try:
        return time.time() - folder.stat().st_mtime > _ORPHAN_SECONDS
    except FileNotFoundError:
        return False


async def _release_volume(
    target: Target, run: Run, shipment: Shipment, mounts: dict[str, str], observer: Observer
) -> None:
    from muster.client.moving import workspaces
    from muster.transfer.copying import explaining

    if await workspaces.users_of(target, run.namespace, shipment):
        return
    with suppress(NotFound):
        if shipment.owns_claim:
            claim = await target.backend.get(CLAIM, run.namespace, shipment.claim or "")
            if labels_of(claim).get(WORKSPACE) == shipment.workspace:
                await target.backend.delete(claim)
        else:
            async with workspaces.reach(target, run, shipment, mounts, observer) as space:
                with explaining("its data off the claim"):
                    await space.mover.call("remove", folders=[space.root])
    if depot := workspaces.depot_of(shipment):
        await depot.release()
