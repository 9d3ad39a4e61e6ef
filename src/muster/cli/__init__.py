"""The `muster` command."""

import gc
import sys

from muster.errors import MusterError

INTERRUPTED = 130


def main() -> None:
    # Importing makes many objects and no garbage, and most commands end before collecting pays.
    gc.set_threshold(50_000)
    import click

    from muster.cli.group import muster
    from muster.cli.output import complain

    try:
        sys.exit(muster.main(prog_name="muster", standalone_mode=False))
    except MusterError as error:
        complain(str(error))
        sys.exit(error.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()
