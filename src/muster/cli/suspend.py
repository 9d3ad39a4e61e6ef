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
    """Stop a job's processes, and keep it to be resumed."""
    job = await actions.suspend(target, await find_job(target, reference))
    report(f"Suspended {job}", job.obj, form)
