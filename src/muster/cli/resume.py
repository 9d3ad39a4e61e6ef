import click

from muster.cli.options import output_format, targeted
from muster.cli.output import report
from muster.client import actions
from muster.client.lookup import find_job
from muster.client.target import Target


@click.command()
@click.argument("reference", metavar="NAME")
@output_format
@targeted
async def command(target: Target, reference: str, form: str | None) -> None:
    """Start a suspended job again."""
    job = await actions.resume(target, await find_job(target, reference))
    report(f"Resumed {job}", job.obj, form)
