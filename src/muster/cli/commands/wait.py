import asyncio
from datetime import timedelta

import click

from muster.cli.options import DURATION, output_format, run_name, targeted
from muster.cli.views.ending import best_parameters, describe_ending, exit_code
from muster.cli.views.output import emit, say, show
from muster.client import actions
from muster.client.lookup import find_run
from muster.client.targets.target import Target
from muster.errors import TimedOut
from muster.jobs.status import Status
from muster.times import format_duration


@click.command()
@run_name
@click.option("--timeout", type=DURATION, help="Give up after this long, with exit code 124.")
@output_format
@targeted
async def command(
    target: Target, reference: str, timeout: timedelta | None, form: str | None
) -> int:
    """Wait until a run ends. Exits with 0 if it succeeded, and 1 if not."""
    run = await find_run(target, reference)
    try:
        async with asyncio.timeout(None if timeout is None else timeout.total_seconds()):
            run = await actions.wait(target, run)
    except TimeoutError:
        assert timeout is not None
        run = await find_run(target, reference)
        if not (status := Status(run)).finished:
            state = ": ".join(filter(None, (status.state, status.stall)))
            waited = format_duration(timeout)
            raise TimedOut(f"{run} has not finished after {waited} ({state})") from None
    say(await describe_ending(target, run))
    if form:
        emit(run.obj, form)
    elif best := best_parameters(run):
        show(best.removesuffix("\n"))
    return exit_code(run)
