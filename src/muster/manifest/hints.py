"""Why a text cannot be read, in the terms of what its author did.

No message here quotes the text: it may hold a Secret, and is too broken to tell.
"""

import re
from typing import NamedTuple

from muster.manifest.problems import FieldPath


class Hint(NamedTuple):
    message: str
    fix: str


class Unreadable(Exception):
    """A fault in the text. `read_documents` adds the file's name and reports it."""

    def __init__(self, hint: Hint, line: int | None = None, path: FieldPath = ()) -> None:
        super().__init__(hint.message)
        self.hint, self.line, self.path = hint, line, path


TEMPLATE = Hint(
    "this is an unfilled {{ template }}",
    "render the file first (helm template, Jinja), or quote the value if the braces are meant",
)
_TAB = Hint("this line is laid out with a tab, which YAML forbids", "replace tabs with spaces")
_ODD_SPACE = Hint(
    "there is a non-breaking or invisible space here, as in text pasted from a web page",
    "replace every such character (usually U+00A0) with an ordinary space",
)
_SMART_QUOTE = Hint(
    "these are typographic (smart) quotes, which YAML does not read as quotes",
    'retype them as straight quotes (")',
)
_ODD_DASH = Hint(
    "this list item starts with a typographic dash or a bullet", "retype it as a hyphen (-)"
)
_FENCE = Hint("this is a Markdown code fence", "delete the lines that start with ```")
_CONFLICT = Hint("this is a merge conflict marker", "resolve the conflict")

_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u2060\u3000\ufeff"
_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_DASHES = "\u2013\u2014\u2022\u2212"

# Patterns stay uncompiled, because a clean file needs none of them.
_PASTED_INTO_SCALAR = (
    (rf"^-?[{_SPACES}]|:[{_SPACES}]|[{_SPACES}](#|$)", _ODD_SPACE),
    (rf"^[{_QUOTES}]([^{_QUOTES}]*|.*[{_QUOTES}])$", _SMART_QUOTE),
    (rf"^[{_DASHES}] ", _ODD_DASH),
)
_SIGNS_IN_LINE = (
    (r"^[ -]*\t", _TAB),
    (r"\{\{|\{%", TEMPLATE),
    (rf"[{_SPACES}]", _ODD_SPACE),
    (rf"[{_QUOTES}]", _SMART_QUOTE),
    (rf"^ *[{_DASHES}] ", _ODD_DASH),
    (r"^ *```", _FENCE),
    (r"^(<{7}|={7}|>{7})", _CONFLICT),
    (r"\t", _TAB),
)
_QUOTED_OR_COMMENT = r""""[^"]*"|'[^']*'|(^|(?<=\s))#.*"""

_FIX_BY_COMPLAINT = {
    "quoted scalar": "close the quote; inside double quotes, write a backslash as \\\\",
    "mapping values are not allowed": (
        "check the indentation and the colon of the line above; quote a value that contains ': '"
    ),
    "simple key": "write the line as 'name: value', with a space after the colon",
    "flow": "look for a missing comma, quote or closing bracket",
    "cannot start any token": "quote a value that starts with @, % or `",
}


def looks_like_template(unquoted: str) -> bool:
    return ("{{" in unquoted and "}}" in unquoted) or ("{% " in unquoted and " %}" in unquoted)


def pasting_damage(unquoted: str) -> Hint | None:
    """Punctuation that a web page or a word processor swapped, so that YAML took it for text."""
    return None if unquoted.isascii() else _first_match(_PASTED_INTO_SCALAR, unquoted)


def explain_syntax_error(
    text: str, complaint: str, *, line: int, opened_at: int, path: FieldPath
) -> Unreadable:
    """The cause of a parser's complaint on `line`, about a construct begun at `opened_at`."""
    is_json = re.match(r'\s*\{\s*"', text)
    lines = (text.expandtabs() if is_json else text).split("\n")
    for number in (line, opened_at):
        syntax = re.sub(_QUOTED_OR_COMMENT, "", lines[min(number, len(lines)) - 1])
        if hint := _first_match(_SIGNS_IN_LINE, syntax):
            return Unreadable(hint, number, path)
    if "simple key" in complaint or "end of stream" in complaint:
        line = opened_at  # The parser notices these only after it has moved on.
    fix = next(
        (fix for sign, fix in _FIX_BY_COMPLAINT.items() if sign in complaint),
        "indent this line like the others of its block, and check its quotes",
    )
    language = "JSON" if is_json else "YAML"
    return Unreadable(Hint(f"invalid {language}: {complaint}", fix), line, path)


def _first_match(signs: tuple[tuple[str, Hint], ...], text: str) -> Hint | None:
    return next((hint for pattern, hint in signs if re.search(pattern, text)), None)
