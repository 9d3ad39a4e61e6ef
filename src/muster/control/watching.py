"""Watch a kind whose definition may be installed only later."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from muster.backends.interface import Backend, Change, Fields, Snapshot
from muster.errors import Forbidden, NotServed, Unreachable
from muster.objects import Labels
from muster.resources import Resource

# Watching the definitions themselves would take a right that reaches beyond any namespace.
_ASK_AGAIN_SECONDS = 5

log = logging.getLogger(__name__)


async def watch_when_served(
    backend: Backend,
    resource: Resource,
    namespace: str | None,
    *,
    labels: Labels | None = None,
    fields: Fields | None = None,
) -> AsyncGenerator[Snapshot | Change, None]:
    """Like `Backend.watch`, except that a kind which the cluster lacks simply has no objects."""
    context = {"kind": resource.kind, "apiVersion": resource.api_version}
    missing, first_try = False, True
    while True:
        try:
            watch = backend.watch(resource, namespace, labels=labels, fields=fields)
            async with aclosing(watch):
                async for news in watch:
                    if missing:
                        log.info("its CRD is now installed", extra=context)
                        missing = False
                    yield news
        except NotServed:
            if not missing:
                log.info("its CRD is not installed", extra=context)
                missing = True
                yield Snapshot([], "0")
        except (Unreachable, Forbidden) as error:
            # A server that is starting forbids everything, so only its first answer is believed.
            if isinstance(error, Forbidden) and first_try:
                raise
            log.warning("will try again: %s", error, extra=context)
        first_try = False
        await asyncio.sleep(_ASK_AGAIN_SECONDS)
