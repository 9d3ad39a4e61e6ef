"""Bytes to text, however an editor or a shell saved them."""

import codecs
from typing import NamedTuple

from muster.manifest.hints import Hint, Unreadable

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Decoded(NamedTuple):
    text: str
    lossy: bool
    """Some bytes became U+FFFD. That is harmless in a comment, and must not reach a value."""


def decode(data: bytes) -> Decoded:
    encoding = _encoding_of(data)
    try:
        text, lossy = data.decode(encoding), False
    except UnicodeDecodeError:
        text, lossy = data.decode(encoding, errors="replace"), True
    if "\0" in text:
        raise Unreadable(Hint("this is a binary file", "give a YAML or JSON manifest"))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` bring a byte-order mark each.
    return Decoded(text.lstrip("\ufeff").replace("\n\ufeff", "\n"), lossy)


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _ENCODING_BY_MARK.items():
        if data.startswith(mark):
            return encoding
    # With no mark, the zero half of the first ASCII character gives UTF-16 away.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2), "utf-8")
