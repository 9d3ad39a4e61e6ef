"""Let go of what a finished job holds, and keep its logs readable."""

from datetime import datetime, timedelta

from muster.frameworks import labels
from muster.frameworks.job import Job
from muster.jobs.draft import Draft
from muster.jobs.members import Member, Phase
from muster.jobs.plan import Deletion, Patch
from muster.jobs.status import State, Status
from muster.objects import name_of
from muster.resources import AUTOSCALER, ROLE, SERVICE
from muster.times import parse_time

LINGER = timedelta(seconds=10)
"""When one rank's exit completes the job, its peers get this long to finish as well."""


def expires_at(job: Job) -> datetime | None:
    ended, time_to_live = Status(job).finished_at, job.policy.time_to_live
    return None if ended is None or time_to_live is None else ended + time_to_live


def wind_down(draft: Draft) -> None:
    ended = draft.status.finished_at or draft.now
    readers_done = ended + draft.settings.log_grace
    policy = draft.job.policy.clean_pods
    if policy == "None" and draft.settings.site.shares_host:
        policy = None  # no process outlives a local run

    services = {name_of(obj): obj for obj in draft.seen.others if obj["kind"] == SERVICE.kind}
    for member in draft.seen.members:
        if member.deleting or (_may_yet_finish(draft, member) and not draft.is_due(ended + LINGER)):
            continue
        if policy == "All" or (policy == "Running" and member.alive):
            if draft.is_due(readers_done):
                draft.delete(member.pod)
                if service := services.get(name_of(member.pod)):
                    draft.delete(service)
        elif policy is None and member.alive and not member.stopped:
            _stop(draft, member)

    for obj in draft.seen.others:
        if obj["kind"] in ("PodGroup", AUTOSCALER.kind, ROLE.kind):
            draft.delete(obj)
    time_to_live = draft.job.policy.time_to_live
    if time_to_live is not None and draft.is_due(max(ended + time_to_live, readers_done)):
        draft.delete(draft.job.obj)


def force_out_lost_pods(draft: Draft) -> None:
    """No kubelet confirms the end of a pod on a lost node, and its name is needed again."""
    for member in draft.seen.members:
        metadata = member.pod["metadata"]
        grace = metadata.get("deletionGracePeriodSeconds")
        # An API server that dies half way through a forced deletion leaves the pod with no grace.
        if member.deleting and (grace or (grace == 0 and not metadata.get("finalizers"))):
            overdue = parse_time(metadata["deletionTimestamp"]) + draft.settings.lost_node_wait
            if draft.is_due(overdue):
                draft.plan.deletions.append(Deletion(member.pod, force=True))


def _may_yet_finish(draft: Draft, member: Member) -> bool:
    return draft.status.holds(State.SUCCEEDED) and member.at_work


def _stop(draft: Draft, member: Member) -> None:
    if draft.job.keeper_of(member.pod):  # it would replace a pod that met a deadline
        if member.phase is not Phase.SUCCEEDED:
            draft.delete(member.pod)
    elif member.scheduled:
        patch = {
            "metadata": {"uid": member.uid, "annotations": {labels.STOPPED: "true"}},
            "spec": {"activeDeadlineSeconds": 1},
        }
        draft.plan.patches.append(Patch(member.pod, patch))
    else:
        draft.delete(member.pod)  # only a kubelet enforces a deadline, and it has no log to keep
