"""Which of several failed replicas brought the others down."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from muster.jobs import last_words
from muster.jobs.history import Failure
from muster.jobs.members import Exit, Member
from muster.objects import dig
from muster.times import timestamp

_SAVED_LINES = 30
_SAVED_CHARACTERS = 4000
_SIGKILL_EXIT = 137


def by_blame(
    failed: Iterable[Member], logs: Mapping[str, str], now: datetime
) -> list[tuple[Member, Failure]]:
    """The first cause first. A rank that only lost its peer comes last, however early it exited."""
    pairs = [
        (member, failure_of(member, member.exit, logs.get(member.uid, ""), now))
        for member in failed
        if member.exit
    ]
    return sorted(pairs, key=lambda pair: (last_words.is_echo(pair[1].error), pair[1].at))


def failure_of(member: Member, ended: Exit, log: str, now: datetime) -> Failure:
    # A killed process had no say, so whatever its log ends with is not the cause.
    error = "" if ended.code == _SIGKILL_EXIT else last_words.own_error(log)
    saved = "\n".join(last_words.own_traceback(log, error, lines=_SAVED_LINES))
    told = dig(member.pod, "status", "message") or ended.message
    return Failure(
        replica=member.name,
        role=member.replica.role if member.replica else "",
        attempt=member.attempt,
        at=timestamp(ended.at or now, precise=True),
        container=ended.container,
        exit_code=ended.code,
        reason=ended.reason,
        error=error or " ".join(last_words.plain_lines(told)[-1:]),
        log=saved[-_SAVED_CHARACTERS:],
        seconds=member.seconds_at_work(ended.at or now),
    )
