import click

from muster.backends.archive import LogName
from muster.cli.log_view import LogView
from muster.cli.options import output_format, targeted
from muster.cli.output import emit
from muster.cli.screen import Screen
from muster.client.lines import Lines
from muster.client.logs import Follower, Log, logs_so_far
from muster.client.lookup import find_job
from muster.client.replicas import matcher
from muster.client.target import Target
from muster.client.tracking import JobTracker, current_members
from muster.errors import NotFound
from muster.jobs.status import Status
from muster.objects import Obj

_COUNT = click.IntRange(min=0)


class _ReaderLeft(Exception):
    """As in `muster logs -f NAME | head`."""


@click.command()
@click.argument("reference", metavar="NAME")
@click.option("-f", "--follow", is_flag=True, help="Keep reading until the job ends.")
@click.option("--replica", metavar="R", help="One replica (worker-1), or one role (worker).")
@click.option("--attempt", type=_COUNT, metavar="N", help="From 0.  [default: the latest]")
@click.option("--tail", type=_COUNT, metavar="N", help="Only the last N lines of each log.")
@output_format
@targeted
async def command(
    target: Target,
    reference: str,
    follow: bool,
    replica: str | None,
    attempt: int | None,
    tail: int | None,
    form: str | None,
) -> None:
    """Print the output of a job's replicas."""
    if follow and form:
        raise click.UsageError("-o prints one document, so not with --follow")
    job = await find_job(target, reference)
    logs = await logs_so_far(target, job, tail=tail)
    matches = matcher(job, replica, {name.replica for name in logs})
    latest = {name.replica: name.attempt for name in logs}

    def is_wanted(name: LogName) -> bool:
        if attempt is None:
            return matches(name.replica) and name.attempt >= latest.get(name.replica, 0)
        return matches(name.replica) and name.attempt == attempt

    chosen = {name: log for name, log in logs.items() if is_wanted(name)}
    if attempt is not None and not chosen and not follow:
        kept = ", ".join(map(str, sorted({name.attempt for name in logs}))) or "none"
        raise NotFound(f"{job} has no log of attempt {attempt}\n  attempts with logs: {kept}")
    if form:
        emit({"logs": [await _entry(name, log) for name, log in chosen.items()]}, form)
        return

    async with Screen.open() as screen:
        is_one = replica is not None and sum(matches(each.name) for each in job.replicas) <= 1
        view = LogView(screen, job, label=None if is_one else "")

        async def read(name: LogName, log: Log) -> None:
            await view.read(name, _while_read(log, screen))

        follow = follow and not Status(job).finished
        live = {member.uid for member in await current_members(target, job)} if follow else ()
        try:
            for name, log in chosen.items():
                if name.pod_uid not in live:
                    await read(name, log)
            if follow:
                tracker = JobTracker(target, job)
                await Follower(tracker, read, warn=screen.say, wanted=is_wanted, tail=tail).run()
            elif not chosen:
                screen.say(f"{job} has no logs to show ({Status(job).state})")
        except _ReaderLeft:
            pass


async def _while_read(log: Log, screen: Screen) -> Log:
    async for chunk in log:
        yield chunk
        if screen.reader_has_left:
            raise _ReaderLeft


async def _entry(name: LogName, log: Log) -> Obj:
    lines = Lines()
    text = "".join([lines.feed(chunk) async for chunk in log if chunk]) + lines.feed(b"")
    return {
        "replica": name.replica,
        "attempt": name.attempt,
        "container": name.container,
        "text": text,
    }
