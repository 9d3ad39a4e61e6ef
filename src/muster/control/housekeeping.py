"""What a daemon would do for local runs. There is none, so every command does it first."""

from contextlib import suppress

from muster.backends import clock
from muster.backends.archive import Archive
from muster.backends.local.backend import LocalBackend
from muster.backends.local.run_lock import RunLock
from muster.backends.local.store import Query
from muster.errors import Conflict, NotFound
from muster.frameworks.registry import KINDS, view
from muster.jobs.cleanup import expires_at
from muster.jobs.status import State, Status
from muster.objects import Obj, dig, is_deleting, patch_between
from muster.resources import POD
from muster.times import timestamp

_KILLED = 137


def tidy(backend: LocalBackend) -> None:
    for lock in RunLock.all_in(backend.home):
        recover(backend, lock)
    for kind in KINDS:
        field = ".".join(map(str, (*kind.policy_path, "ttlSecondsAfterFinished")))
        for obj in backend.store.snapshot(Query(kind.resource, None, fields={field: None})).objects:
            job = view(obj)
            if (expiry := expires_at(job)) and expiry <= clock.now():
                backend.store.delete(obj)
                Archive(backend.home, job.uid).remove()


def recover(backend: LocalBackend, lock: RunLock) -> None:
    """If a run's supervisor has died, record what followed: the guardians killed its processes."""
    if not lock.is_abandoned():
        return
    obj = backend.store.with_uid(lock.job_uid)
    if obj and not view(obj).policy.suspend:
        fail(backend, lock.job_uid, "SupervisorLost", "its supervisor process was killed")
    query = Query(POD, None, fields={"metadata.ownerReferences[0].uid": lock.job_uid})
    for pod in backend.store.snapshot(query).objects:
        if is_deleting(pod):
            backend.store.delete(pod, force=True)
        elif dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
            with suppress(NotFound):
                backend.store.patch(pod, {"status": _killed(pod)})
    backend.output_bell(lock.job_uid).ring()
    retire(backend, lock)


def retire(backend: LocalBackend, lock: RunLock) -> None:
    if backend.store.with_uid(lock.job_uid) is None:
        Archive(backend.home, lock.job_uid).remove()
    lock.remove()


def fail(backend: LocalBackend, job_uid: str, reason: str, because: str) -> None:
    """End a job from outside. Its supervisor, if it has one, then stops its processes."""
    while (obj := backend.store.with_uid(job_uid)) and not Status(view(obj)).finished:
        job = view(obj)
        status = Status(job)
        status.enter(State.FAILED, reason, f"{job} is failed because {because}.", clock.now())
        for counts in status.fields["replicaStatuses"].values():
            counts.pop("active", None)
        patch = {
            "metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]},
            "status": patch_between(obj.get("status") or {}, job.stored_status(status.fields)),
        }
        with suppress(Conflict, NotFound):
            backend.store.patch(obj, patch)


def _killed(pod: Obj) -> Obj:
    ending = {"exitCode": _KILLED, "reason": "SupervisorLost", "finishedAt": timestamp(clock.now())}
    status: Obj = {"phase": "Failed", "reason": "SupervisorLost"}
    for group in ("initContainerStatuses", "containerStatuses"):
        status[group] = [
            {**entry, "ready": False, "state": {"terminated": {**running, **ending}}}
            if (running := entry["state"].get("running"))
            else entry
            for entry in dig(pod, "status", group, default=())
        ]
    return status
