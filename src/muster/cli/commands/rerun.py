import click

from muster.cli.options import run_name, targeted
from muster.cli.session import Conduct, conducted, see_through
from muster.cli.wishes import wishing
from muster.client.lookup import find_run_or_trial
from muster.client.submitting.rerunning import again
from muster.client.submitting.submission import Wishes, prepare
from muster.client.targets.target import Target


@click.command()
@run_name
@wishing
@conducted
@targeted
async def command(target: Target, reference: str, wishes: Wishes, conduct: Conduct) -> int:
    """Run it again, with changes if you like.

    The new run gets a new name, unless --replace puts it in the old one's place.
    """
    run = await find_run_or_trial(target, reference)
    documents, wishes = await again(target, run, wishes, in_its_place=conduct.replace)
    return await see_through(target, prepare(documents, wishes, target.namespace), conduct)
