"""Reading the launcher's command line, whether it is a list of words or a shell script."""

import re
from collections.abc import Sequence
from itertools import islice

from muster.objects import Obj

_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "horovodrun")
_COUNTS = ("np", "n", "num-proc")
# An option that is missing here hides a count that comes after it, and does no other harm.
_VALUES_TAKEN = {
    **dict.fromkeys(("mca", "gmca", "prtemca", "genv", "env"), 2),
    **dict.fromkeys(("x", "bind-to", "map-by", "rank-by", "prefix", "wdir", "wd", "ppn"), 1),
    **dict.fromkeys(("H", "host", "hosts", "f", "hostfile", "machinefile", "npernode", "N"), 1),
}
_OWN_PLACEMENT = re.compile(
    r"oversubscribe|(?<![^\s\0])--?(?:H|f|hosts?|hostfile|machinefile|host-discovery-script)\b",
    re.IGNORECASE,
)
_BETWEEN_WORDS = "\0"


def rank_count(words: Sequence[str]) -> int | None:
    """The value of `-np`, where it is a plain number."""
    found = _find_count(_BETWEEN_WORDS.join(words))
    return int(found[0]) if found else None


def set_rank_count(container: Obj, count: int) -> None:
    command, args = container.get("command") or [], container.get("args") or []
    line = _BETWEEN_WORDS.join([*command, *args])
    if found := _find_count(line):
        words = f"{line[: found.start()]}{count}{line[found.end() :]}".split(_BETWEEN_WORDS)
        command[:], args[:] = words[: len(command)], words[len(command) :]


def places_ranks_itself(words: Sequence[str]) -> bool:
    """Whether the command names its own hosts, or allows more ranks than slots."""
    return bool(_OWN_PLACEMENT.search(_BETWEEN_WORDS.join(words)))


def _find_count(line: str) -> re.Match[str] | None:
    tokens = (token for token in re.finditer(r"[^\s\0]+", line) if token[0] != "\\")
    if not any(token[0].rpartition("/")[2] in _LAUNCHERS for token in tokens):
        return None
    for token in tokens:
        if not token[0].startswith("-"):
            return None  # the program, whose own options follow
        option = token[0].lstrip("-")
        if option in _COUNTS:
            return next((value for value in islice(tokens, 1) if value[0].isdecimal()), None)
        for _ in range(_VALUES_TAKEN.get(option, 0)):
            next(tokens, None)
    return None
