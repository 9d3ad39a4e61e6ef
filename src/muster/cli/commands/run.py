import click

from muster.cli.options import TakesCommand, targeted
from muster.cli.session import Conduct, conducted, see_through
from muster.cli.wishes import sourced, wishing
from muster.client.submitting.submission import Wishes, prepare
from muster.client.targets.target import Target
from muster.manifest.document import Document


@click.command(cls=TakesCommand)
@sourced
@wishing
@conducted
@targeted
async def command(
    target: Target, documents: list[Document], wishes: Wishes, conduct: Conduct
) -> int:
    """Run manifests, or a command, and follow them to the end.

    \b
      muster run job.yaml
      muster run --kind pytorch --workers 2 -- python train.py

    A FILE of - is standard input. Ctrl-C stops a local run, and leaves one on a cluster running.
    """
    return await see_through(target, prepare(documents, wishes, target.namespace), conduct)
