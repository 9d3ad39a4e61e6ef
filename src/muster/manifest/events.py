"""Text to a stream of parser events, for YAML and JSON alike.

JSON is only nearly a subset of YAML: it may be indented with tabs, escape an emoji as two
surrogates, and put one document after another. So valid JSON bypasses the YAML parser.
"""

import json
import re
from collections.abc import Iterator

import yaml

from muster.manifest.hints import Hint, Unreadable

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_JSON_TOKEN = r'"(?:[^"\\]|\\.)*+"|[{}\[\]\n]|[^\s{}\[\],:"]+'


def parse(text: str) -> Iterator[yaml.Event]:
    if _is_json(text):
        return _json_events(text)
    if found := _CONTROL_CHARACTER.search(text):
        hint = Hint(f"there is a control character (U+{ord(found[0]):04X}) here", "delete it")
        raise Unreadable(hint, text.count("\n", 0, found.start()) + 1)
    events: Iterator[yaml.Event] = yaml.parse(text, _Loader)
    return events


def _is_json(text: str) -> bool:
    """Whether `text` is a series of JSON objects. Anything else may still be YAML."""
    if not text.lstrip().startswith(("{", "//", "/*")):
        return False
    decoder, content = json.JSONDecoder(), re.compile(r"\S")
    end = 0
    try:
        while start := content.search(text, end):
            _, end = decoder.raw_decode(text, start.start())
    except json.JSONDecodeError as error:
        # YAML would take the comment for a part of the value beside it.
        if text.startswith(("//", "/*"), error.pos):
            hint = Hint("JSON has no comments", "delete the comment, or write the file as YAML")
            raise Unreadable(hint, error.lineno) from None
        return False
    except (RecursionError, ValueError):
        return False
    return True


def _json_events(text: str) -> Iterator[yaml.Event]:
    mark = yaml.Mark("", 0, 0, 0, None, 0)
    for token in re.findall(_JSON_TOKEN, text):
        match token:
            case "\n":
                mark = yaml.Mark("", 0, mark.line + 1, 0, None, 0)
            case "{":
                yield yaml.MappingStartEvent(None, None, True, mark)
            case "[":
                yield yaml.SequenceStartEvent(None, None, True, mark)
            case "}":
                yield yaml.MappingEndEvent(mark)
            case "]":
                yield yaml.SequenceEndEvent(mark)
            case _ if token.startswith('"'):
                # Half a surrogate pair could never be written out again.
                string = json.loads(token).encode(errors="replace").decode()
                yield yaml.ScalarEvent(None, None, (False, True), string, mark, style='"')
            case _:
                yield yaml.ScalarEvent(None, None, (True, False), token, mark)
