"""Telling a slip of the fingers from a different word."""

from collections.abc import Iterable


def near_miss(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` misspells, if any. Case, `_` and `-` count for nothing.

    Strict on purpose: a near miss is refused, so a name that is merely similar, as new
    Kubernetes fields often are (`schedulingGates`, `schedulingGroup`), must not pass for one.
    """
    typed = _letters_of(word)
    allowed = 0 if len(typed) < 3 else 1 if len(typed) < 9 else 2
    spellings = {_letters_of(candidate): candidate for candidate in candidates}
    for edits in range(allowed + 1):
        for letters, candidate in spellings.items():
            if _within(edits, typed, letters):
                return candidate
    return None


def _letters_of(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


def _within(edits: int, one: str, other: str) -> bool:
    """Whether so many letters added, dropped, changed or swapped turn one into the other."""
    if one == other:
        return True
    if edits == 0 or abs(len(one) - len(other)) > edits:
        return False
    while one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    remainders = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[:2][::-1]:
        remainders.append((one[2:], other[2:]))
    return any(_within(edits - 1, *remainder) for remainder in remainders)
