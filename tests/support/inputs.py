"""Strategies for input that is nearly right, which gets further into a parser than noise does."""

import json
from copy import deepcopy

from hypothesis import strategies as st

# What Python reads as a digit and others don't, what no path may hold, and what int() refuses.
_ODDITIES = [" ", "\n", "\\", "\0", "é", "²", "٣", "-1", "0", "9" * 30, "9" * 5000]
JSON_VALUES = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        1.5,
        10**30,
        float("inf"),
        "",
        "x",
        "../x",
        [],
        [0],
        [None],
        ["x"],
        [[]],
        {},
    ]
) | st.just({"x": "x"})


def text_from(*pieces):
    """A few of these pieces in any order, with the odd stray character."""
    usual = st.sampled_from([*pieces * 4, *_ODDITIES])
    return st.lists(usual | st.characters(codec="utf-8"), max_size=10).map("".join)


def edited(text):
    """The text, with a part of it replaced."""
    place = st.integers(0, len(text))
    return st.builds(
        lambda start, length, new: text[:start] + new + text[start + length :],
        place,
        st.integers(0, 4),
        st.sampled_from(["", *_ODDITIES, *sorted(set(text))]),
    )


def damaged(document):
    """A JSON document with one of its values removed, or replaced by one of another type."""
    document = json.loads(json.dumps(document))

    def damage(path, value, remove):
        copy = holder = deepcopy(document)
        for step in path[:-1]:
            holder = holder[step]
        if remove:
            del holder[path[-1]]
        else:
            holder[path[-1]] = deepcopy(value)
        return copy

    remove = st.sampled_from([False] * 7 + [True])
    return st.builds(damage, st.sampled_from([*_paths(document)]), JSON_VALUES, remove)


def _paths(node):
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield (step,)
            yield from ((step, *rest) for rest in _paths(child))
