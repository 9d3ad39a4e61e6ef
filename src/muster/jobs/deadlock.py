"""With no gang scheduler, two jobs may each hold part of what both need. The younger lets go."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta

from muster.frameworks import labels
from muster.frameworks.containers import requests_of
from muster.frameworks.job import Job
from muster.jobs.draft import Draft
from muster.jobs.members import Member
from muster.jobs.plan import Rival
from muster.jobs.status import State, Status
from muster.objects import dig, labels_of
from muster.times import parse_time, timestamp

PATIENCE = timedelta(seconds=5)
"""How long part of a gang may go unplaced before that counts as being stuck."""
LONGEST_WAIT = timedelta(minutes=5)
"""The older job may never fit, so the younger tries again after this long."""


def break_deadlock(draft: Draft) -> None:
    if draft.history.yielded_to:
        _wait_for_rival(draft)
    elif _is_stuck_in_part(draft):
        draft.plan.depends_on_rivals = True
        held = _held(draft.current.values())
        for rival in draft.seen.rivals():
            if _seniority(rival.job) < _seniority(draft.job) and held & _lacking(rival):
                _let_go(draft, rival.job)
                return


def _is_stuck_in_part(draft: Draft) -> bool:
    has_referee = draft.settings.gang_scheduler or labels.QUEUE in labels_of(draft.job.obj)
    if has_referee or draft.status.holds(State.RUNNING):
        return False
    members = draft.current.values()
    refusals = [verdict for member in members if (verdict := member.unschedulable)]
    if not refusals or not any(member.scheduled for member in members):
        return False
    return draft.is_due(min(parse_time(each["lastTransitionTime"]) for each in refusals) + PATIENCE)


def _let_go(draft: Draft, older: Job) -> None:
    draft.history.restart_gang()
    draft.history.yielded_to = _key(older)
    draft.history.hold_until = timestamp(draft.now + LONGEST_WAIT)


def _wait_for_rival(draft: Draft) -> None:
    history = draft.history
    draft.plan.depends_on_rivals = True
    older = next(
        (each for each in draft.seen.rivals() if _key(each.job) == history.yielded_to), None
    )
    waited_out = draft.is_due(parse_time(history.hold_until or timestamp(draft.now)))
    if older is None or not _unplaced(older.members) or waited_out:
        history.yielded_to = history.hold_until = None


def _unplaced(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if not member.scheduled and not member.deleting]


def _lacking(rival: Rival) -> set[str]:
    if Status(rival.job).state not in (State.CREATED, State.RESTARTING):
        return set()
    verdicts = (dig(member.unschedulable, "message", default="") for member in rival.members)
    return {name for text in verdicts for name in re.findall(r"Insufficient ([\w./-]*\w)", text)}


def _held(members: Iterable[Member]) -> set[str]:
    placed = (member.pod for member in members if member.scheduled and member.alive)
    return {
        name for pod in placed for each in pod["spec"]["containers"] for name in requests_of(each)
    }


def _seniority(job: Job) -> tuple[str, str]:
    return job.obj["metadata"]["creationTimestamp"], _key(job)


def _key(job: Job) -> str:
    return f"{job.namespace}/{job.name}"
