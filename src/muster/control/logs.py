"""What the planner needs to know from a job's logs."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from muster.backends import clock
from muster.backends.interface import Backend
from muster.errors import MusterError
from muster.jobs.members import Member, Phase

TAIL_LINES = 300
TAIL_BYTES = 64 * 1024
_AT_ONCE = 16
_PATIENCE_SECONDS = 10


async def last_lines(backend: Backend, members: Iterable[Member]) -> dict[str, str]:
    """The end of each pod's log, by uid: of the container that failed, or else the main one."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def read(member: Member) -> tuple[str, str]:
        container = member.exit.container if member.exit else member.container
        async with turns:
            # The node may be gone, and the job must not wait on it.
            with suppress(MusterError, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    text = await backend.tail_log(
                        member.pod, container, lines=TAIL_LINES, max_bytes=TAIL_BYTES
                    )
                    return member.uid, text
        return member.uid, ""

    return dict(await asyncio.gather(*map(read, members)))


async def last_output(
    backend: Backend, members: Sequence[Member], *, within: timedelta
) -> datetime | None:
    """When a replica last wrote or started. It looks no further once it finds a time `within`."""
    running = [member for member in members if member.phase is Phase.RUNNING]
    latest = max((member.started_at for member in running if member.started_at), default=None)
    for member in running:
        if latest is None or latest + within > clock.now():
            break
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                latest = max(
                    latest, await backend.last_output(member.pod, member.container) or latest
                )
        except (MusterError, TimeoutError):
            return clock.now()  # a log that cannot be read is no proof of silence
    return latest
