"""Phrases that several rules need."""

from collections.abc import Iterable

_MOST_NAMES = 3


def either(options: Iterable[str]) -> str:
    return "\nOr ".join(filter(None, options))


def listing(names: Iterable[str], most: int = _MOST_NAMES) -> str:
    """`a, b, c and 4 more`"""
    words = list(dict.fromkeys(names))
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
