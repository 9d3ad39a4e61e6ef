"""Finding metrics in a line of text, and the filter that would have found one that was missed.

Filters run on RE2. It has Go's syntax, which Katib's manifests are written in, and it cannot
backtrack, so no filter can stall the operator.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

_NAME = r"[\w|-]+"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[Ee][+-]?\d+)?"
VALUE = rf"{_NUMBER}|[+-]?(?i:nan|inf|infinity)\b"
DEFAULT_FILTER = rf"({_NAME})\s*=\s*({VALUE})"
_BETWEEN = r"""["']?\s*(?:[:=]|=>|->|\bis\b|\s)\s*(?:tensor\(|np\.float\d+\(|["'\[])?"""


class NearMiss(NamedTuple):
    """A metric's name and a number, in a line where the filter did not see them."""

    name: str
    """As the line spells it."""
    between: str
    value: str
    start: int


def is_plain(name: str) -> bool:
    """Whether the default filter can find a metric of this name."""
    return re.fullmatch(_NAME, name, re.ASCII) is not None


def filter_for(names: Iterable[str], between: str) -> str:
    """A filter for these metrics, with `between` or `=` between each name and its value."""
    if (mark := between.strip()) in (":", "="):
        between = r"\s*[:=]\s*"
    elif mark:
        between = r"\s*".join(["(?:", *map(_quote, mark.split()), "|", "=", ")"])
    else:
        between = r"[\s=]+"
    choices = [*(_quote(name) for name in names if not is_plain(name)), _NAME]
    return f"({'|'.join(choices)}){between}({_NUMBER})"


def compile_filter(pattern: str) -> Any:
    """Raises ValueError, with a message for the user."""
    import re2

    try:
        compiled = _compile(pattern)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"this is not a Go regular expression: {reason}") from None
    if compiled.groups < 2:
        raise ValueError("a filter needs two groups: the metric's name, then its value")
    return compiled


def matches(pattern: str, line: str) -> Iterator[tuple[str, str]]:
    """Each name and value that the filter finds."""
    for match in _compile(pattern).finditer(line):
        if value := (match[2] or "").strip():
            yield (match[1] or "").strip(), value


def near_miss_in(line: str, metric: str) -> NearMiss | None:
    pattern = rf"(?:^|[^\w/-])((?i:{_quote(metric)}))({_BETWEEN})({_NUMBER})"
    match = _compile(pattern).search(line)
    return NearMiss(match[1], match[2], match[3], match.start(1)) if match else None


@lru_cache(maxsize=256)
def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def _quote(text: str) -> str:
    return "".join(f"\\{each}" if each in r"\.+*?()|[]{}^$" else each for each in text)
