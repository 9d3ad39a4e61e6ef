import asyncio

import click

from muster.cli.options import output_format, targeted
from muster.cli.output import emit, one_or_list, say
from muster.client import actions
from muster.client.lookup import find_run
from muster.client.target import Target
from muster.frameworks.run import Run


@click.command()
@click.argument("references", nargs=-1, required=True, metavar="NAME...")
@output_format
@targeted
async def command(target: Target, references: tuple[str, ...], form: str | None) -> None:
    """Stop runs, and delete them with their logs. Claims are kept."""
    runs = [await find_run(target, reference) for reference in references]

    async def delete(run: Run) -> None:
        await actions.delete(target, run)
        say(f"Deleted {run}")

    await asyncio.gather(*map(delete, runs))
    if form:
        emit(one_or_list([run.obj for run in runs]), form)
