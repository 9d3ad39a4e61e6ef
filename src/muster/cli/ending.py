"""The last few lines about a run that is over."""

import click

from muster.cli import findings
from muster.client.explaining import why_failed
from muster.client.target import Target
from muster.frameworks.job import Job
from muster.frameworks.run import Run
from muster.jobs.status import State, Status
from muster.times import format_duration


async def describe_ending(target: Target, run: Run) -> str:
    status = Status(run)
    if not status.finished:
        return click.style(f"{run} was deleted before it finished", fg="red", bold=True)
    began, ended = status.started_at, status.finished_at
    took = format_duration(ended - began) if began and ended else ""
    if status.state == State.SUCCEEDED:
        return click.style(f"{run} succeeded{took and f' in {took}'}", fg="green", bold=True)
    assert isinstance(run, Job)
    headline = click.style(f"{run} failed{took and f' after {took}'}", fg="red", bold=True)
    return "\n".join([headline, *map(findings.describe, await why_failed(target, run))])


def exit_code(run: Run) -> int:
    return 0 if Status(run).state == State.SUCCEEDED else 1
