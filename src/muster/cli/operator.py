"""`muster operator`."""

import asyncio
import re
from datetime import timedelta

import click

from muster.times import parse_duration

_LEASE = re.compile(r"(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-.a-z0-9]*)")


def _duration(_context: click.Context, _option: click.Parameter, text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _lease(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str | None, str]:
    if match := _LEASE.fullmatch(text):
        return match[1], match[2]
    raise click.BadParameter(f"{text!r} is not a Lease's name: write NAME or NAMESPACE/NAME")


@click.command("operator")
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    help="Serve only this namespace; repeat it for more.  [default: all]",
)
@click.option("--kubeconfig", metavar="FILE", help="Instead of KUBECONFIG or the pod's account.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@click.option(
    "--gang-scheduler",
    metavar="NAME",
    help="Give each job a PodGroup: volcano, or the name of a scheduler-plugins scheduler.",
)
@click.option(
    "--lost-node-wait",
    default="2m",
    show_default=True,
    metavar="DURATION",
    callback=_duration,
    help="How long past its grace period a deleted pod may linger before it is forced out.",
)
@click.option(
    "--lease",
    default="muster-operator",
    show_default=True,
    metavar="[NAMESPACE/]NAME",
    callback=_lease,
    help="Of the operators that share this Lease, one works and the rest stand by.",
)
@click.option(
    "--lease-duration",
    default="15s",
    show_default=True,
    metavar="DURATION",
    callback=_duration,
    help="How long a silent leader is waited for.",
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen."
)
@click.option(
    "--port",
    default=8080,
    show_default=True,
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="For /healthz, /readyz and /metrics. 0 picks a free one.",
)
def command(
    namespaces: tuple[str, ...],
    kubeconfig: str | None,
    context: str | None,
    gang_scheduler: str | None,
    lost_node_wait: timedelta,
    lease: tuple[str | None, str],
    lease_duration: timedelta,
    host: str,
    port: int,
) -> None:
    """Run a cluster's training jobs, in place of Kubeflow's operators."""
    from muster.operator.json_logs import log_to_stderr
    from muster.operator.process import Options, serve

    if lease_duration < timedelta(seconds=1):
        raise click.BadParameter("it must be 1s or more", param_hint="--lease-duration")
    options = Options(
        kubeconfig=kubeconfig,
        context=context,
        namespaces=sorted(set(namespaces)),
        gang_scheduler=gang_scheduler,
        lost_node_wait=lost_node_wait,
        lease_namespace=lease[0],
        lease_name=lease[1],
        lease_duration=lease_duration,
        host=host,
        port=port,
    )
    log_to_stderr()
    asyncio.run(serve(options))
