"""What ended each of a job's attempts, under any operator."""

from collections.abc import Sequence

from muster.backends import clock
from muster.client.targets.target import Target
from muster.control.logs import last_lines
from muster.frameworks.job import Job
from muster.jobs.blame import by_blame
from muster.jobs.history import Failure, History
from muster.jobs.members import Member, Phase


async def failures_of(target: Target, job: Job, members: Sequence[Member]) -> list[Failure]:
    """Oldest first. Another operator keeps no history, so there the pods tell of the last."""
    if remembered := History.of(job).failures:
        return remembered
    failed = [member for member in members if member.phase is Phase.FAILED and not member.stopped]
    blamed = by_blame(failed, await last_lines(target.backend, failed), clock.now())
    return [failure for _, failure in blamed[:1]]
