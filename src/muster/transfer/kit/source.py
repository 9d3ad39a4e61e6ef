"""A file or a folder that is being sent."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from .index import Changed, File, Index, Piece, Slice, cut, digest, read_slices


class Source:
    def __init__(self, path: str, only: list[str] | None, memory: str | None) -> None:
        """`only` picks files of a folder. `memory` is a file that spares hashing them again."""
        if not os.path.isdir(path):
            path, only = os.path.dirname(path), [os.path.basename(path)]
        self._root = path
        if only is None:
            found = list(_walk(path, "", ()))
        else:
            found = [(name, os.stat(os.path.join(path, name))) for name in sorted(only)]
        regular = [(name, info) for name, info in found if stat.S_ISREG(info.st_mode)]
        self._files = [File(name, s.st_size, bool(s.st_mode & 0o100)) for name, s in regular]
        self._stamps = [_stamp(info) for _, info in regular]
        folders = [name for name, info in found if stat.S_ISDIR(info.st_mode)]
        self.index = Index(self._files, folders, self._name_pieces(memory))

    def read(self, position: int) -> bytes:
        piece = self.index.pieces[position]
        try:
            data = read_slices(self._root, self._files, piece.slices)
            untouched = all(self._is_untouched(each.file) for each in piece.slices)
        except FileNotFoundError as error:
            raise Changed(f"{error.filename} was removed while it was being sent") from None
        if not untouched and digest(data) != piece.name:
            path = os.path.join(self._root, self._files[piece.slices[0].file].path)
            raise Changed(f"{path}, or a file beside it, changed while it was being sent")
        return data

    def _is_untouched(self, number: int) -> bool:
        info = os.stat(os.path.join(self._root, self._files[number].path))
        return _stamp(info) == self._stamps[number]

    def _name_pieces(self, memory: str | None) -> list[Piece]:
        remembered: dict[str, str] = {}
        if memory:
            with suppress(OSError, ValueError), open(memory) as file:
                remembered = json.load(file)

        def name(slices: list[Slice]) -> tuple[str, Piece]:
            key = digest(repr([(self._stamps[n], at, size) for n, at, size in slices]).encode())
            try:
                known = remembered.get(key) or digest(read_slices(self._root, self._files, slices))
            except FileNotFoundError as error:
                raise Changed(f"{error.filename} was removed while it was being read") from None
            return key, Piece(known, slices)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            named = list(pool.map(name, cut(self._files)))
        if memory:
            with suppress(OSError), open(memory, "w") as file:
                json.dump({key: piece.name for key, piece in named}, file)
        return [piece for _, piece in named]


def _stamp(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def _walk(
    folder: str, prefix: str, ancestors: tuple[str, ...]
) -> Iterator[tuple[str, os.stat_result]]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link to a folder above it
        return
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        try:
            info = os.stat(path)
        except FileNotFoundError:  # a link to nothing, or a file that has just gone
            continue
        yield prefix + name, info
        if stat.S_ISDIR(info.st_mode):
            yield from _walk(path, f"{prefix}{name}/", (*ancestors, real))
