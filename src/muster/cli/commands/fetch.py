import click

from muster.cli.options import Parsed, output_format, run_name, targeted
from muster.cli.views.output import emit, show
from muster.cli.views.reporting import Reporter
from muster.cli.views.screen import Screen
from muster.client import values
from muster.client.lookup import find_job
from muster.client.moving.fetching import fetch
from muster.client.targets.target import Target


@click.command()
@run_name
@click.option(
    "--output",
    "outputs",
    type=Parsed(values.output, "NAME=DEST"),
    multiple=True,
    help="Put an output here, and not where the run said. Repeatable.",
)
@output_format
@targeted
async def command(
    target: Target, reference: str, outputs: list[tuple[str, str]], form: str | None
) -> None:
    """Get a job's outputs, while it runs or afterwards."""
    job = await find_job(target, reference)
    async with Screen.open() as screen:
        places = await fetch(target, job, dict(outputs), Reporter(screen))
    if form:
        emit({"outputs": places}, form)
    else:
        show("\n".join(f"{name}={place}" for name, place in places.items()))
