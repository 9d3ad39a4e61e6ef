"""A run's workspace: a folder on this machine, or on a claim, with its data and checkpoints."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from muster.client import lookup
from muster.client.observer import Observer
from muster.client.targets.target import Target
from muster.frameworks.run import Run
from muster.objects import Obj, dig
from muster.resources import CLAIM, POD
from muster.transfer import helper_pod
from muster.transfer.movers import Here, InPod, Mover
from muster.transfer.request import InBucket, locate
from muster.transfer.shipment import WORKSPACE, Shipment
from muster.transfer.wiring import job_within

if TYPE_CHECKING:
    from muster.transfer.bucket import Depot


class Workspace(NamedTuple):
    mover: Mover
    root: str
    """As its mover sees it."""
    depot: "Depot | None" = None
    """The store through which data should go."""


@asynccontextmanager
async def reach(
    target: Target, run: Run, shipment: Shipment, mounts: dict[str, str], observer: Observer
) -> AsyncIterator[Workspace]:
    if shipment.claim is None:
        assert target.home is not None
        yield Workspace(Here(), str(target.home.workspace(shipment.workspace)))
        return
    if shipment.claim in mounts:
        yield Workspace(Here(), f"{mounts[shipment.claim]}/{shipment.folder}")
        return

    from muster.client.targets.cluster import ClusterTarget

    job, depot = job_within(run.obj), depot_of(shipment)
    assert job is not None and isinstance(target, ClusterTarget)
    claim = await target.backend.get(CLAIM, run.namespace, shipment.claim)
    node = None
    if not is_shareable(claim):
        pods = await target.backend.find(POD, run.namespace, labels={WORKSPACE: shipment.workspace})
        users = (pod for pod in pods if dig(pod, "status", "phase") in ("Pending", "Running"))
        node = next(filter(None, (dig(pod, "spec", "nodeName") for pod in users)), None)
    wanted = helper_pod.helper_for(job, claim, image=shipment.helper_image, node=node)
    async with (
        helper_pod.running(target.backend, wanted, observer.say) as pod,
        InPod.open(target.backend, pod) as mover,
    ):
        yield Workspace(mover, f"{helper_pod.VOLUME}/{shipment.folder}", depot)


def is_shareable(claim: Obj) -> bool:
    """Whether pods on several nodes can write to it."""
    return "ReadWriteMany" in dig(claim, "spec", "accessModes", default=())


def depot_of(shipment: Shipment) -> "Depot | None":
    if not isinstance(store := shipment.store and locate(shipment.store), InBucket):
        return None
    from muster.transfer.bucket import Bucket, Depot

    return Depot(Bucket(store), shipment.workspace)


async def users_of(target: Target, namespace: str, shipment: Shipment) -> list[Run]:
    labels = {WORKSPACE: shipment.workspace}
    return await lookup.list_runs(target, None if target.is_local else namespace, labels=labels)
