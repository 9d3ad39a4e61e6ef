"""A job that runs, or even succeeds, without doing what it was meant to."""

import re
from collections.abc import Iterator

from muster.diagnosis.findings import Finding
from muster.diagnosis.runtime.facts import Facts
from muster.diagnosis.runtime.quoting import place, quote, who
from muster.jobs.last_words import plain_lines
from muster.jobs.members import Member, Phase

PROGRESS = re.compile(r"(?<![a-z])(?:loss|accuracy|acc)\b[ \t]*[=:][ \t]*[-+]?\.?\d", re.IGNORECASE)
_ALONE = re.compile(
    r"\brank[ =:]*0 (?:of|/) ?1\b(?![./])|"
    r"\b(?:world[ _]size|num_replicas_in_sync)[ =:]+1\b(?!\.\d)",
    re.IGNORECASE,
)
_LOSS = re.compile(r"(?<![a-z_])(?:train[_/ ])?loss\b['\"]?[ \t]*[=:][ \t]*(\S+)", re.IGNORECASE)
_DIVERGED_AFTER = 3


def not_distributed(facts: Facts) -> Iterator[Finding]:
    if len(facts.job.replicas) == 1 or not facts.job.dialled():
        return
    signs = (_server_trains, _each_is_alone, _trained_without_peers)
    for member, sign, line in (found for look in signs for found in look(facts)):
        yield Finding(
            code="not-distributed",
            severity="warning",
            where=place(member),
            message=f"{sign}: the script ignores its peers, and every replica runs its own copy",
            evidence=quote(member.name, line),
            fix=(
                "make the script join them (DistributedDataParallel, a `tf.distribute` strategy "
                "or the like), or run one replica and remove the other roles"
            ),
        )
        return


def loss_diverged(facts: Facts) -> Iterator[Finding]:
    for member in facts.members:
        tail = facts.log(member).tail
        losses = _LOSS.findall(tail)[-_DIVERGED_AFTER:] if re.search("(?i)nan|inf", tail) else []
        if sum(bool(re.match(r"(?i)-?(nan|inf)\b", loss)) for loss in losses) == _DIVERGED_AFTER:
            yield Finding(
                code="loss-diverged",
                severity="warning",
                where=place(member),
                message=f"the loss of {member.name} is no longer a number, so it learns nothing",
                evidence=quote(
                    member.name, *[x for x in plain_lines(tail) if _LOSS.search(x)][-1:]
                ),
                fix="lower the learning rate, clip the gradients, or look for bad input",
            )
            return


_Sign = tuple[Member, str, str]


def _server_trains(facts: Facts) -> Iterator[_Sign]:
    for member in facts.members:
        if facts.is_server(member) and (line := facts.log(member).find(PROGRESS)):
            yield member, f"{member.name} is a parameter server, yet it is training", line


def _each_is_alone(facts: Facts) -> Iterator[_Sign]:
    said = {m: line for m in facts.members if (line := facts.log(m).find(_ALONE))}
    if len(said) > 1 and not facts.job.scalable:
        member, line = next(iter(said.items()))
        yield member, f"{who(said)} each take themselves for the only rank", line


def _trained_without_peers(facts: Facts) -> Iterator[_Sign]:
    """Ranks that share gradients cannot take a step before all of them have started."""
    job = facts.job
    gang = [m for m in facts.members if m.replica and not job.restarts_alone(m.replica)]
    ranks = [member for member in gang if job.trains(facts.role_of(member).name)]
    if facts.history.latest_attempt or job.scalable:
        return
    absent = [member for member in ranks if member.unschedulable]
    for member in ranks:
        ended = member.exit.at if member.exit and member.phase is Phase.SUCCEEDED else None
        later = [m for m in ranks if ended and m.started_at and m.started_at > ended]
        if (absent or later) and (line := facts.log(member).find(PROGRESS)):
            yield member, f"{member.name} trained before {who(absent or later)} had started", line
