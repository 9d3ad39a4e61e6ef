"""Every kind of object that a user can run."""

from muster.frameworks import registry
from muster.frameworks.run import Run
from muster.objects import Obj

RUN_KINDS: tuple[type[Run], ...] = registry.KINDS


def kinds_called(word: str) -> list[type[Run]]:
    return [*registry.kinds_called(word)]


def view(obj: Obj) -> Run:
    return registry.view(obj)
