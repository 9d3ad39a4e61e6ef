"""A Python function as a job: its pickle, the files around it, and the command that calls it."""

import inspect
import io
import json
import linecache
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from muster.client.submitting.submission import Wishes
from muster.errors import InvalidInput
from muster.frameworks.job import Job
from muster.jobs.overrides import UNSET_IMAGE, literal
from muster.objects import Obj
from muster.transfer.project import project_files
from muster.transfer.request import locate
from muster.transfer.wiring import KIT_VARIABLE

_PYTHON = "{}.{}".format(*sys.version_info)
_LARGEST_SIBLING = 256 * 1024
_ALL_SIBLINGS = 2 * 2**20

Function = Callable[..., object]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the name of each function's file, which cloudpickle drops, for tracebacks."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, CodeType) and obj.co_filename:
            rename = methodcaller("replace", co_filename=obj.co_filename)
            return rename, (obj.replace(co_filename=""),)
        return super().reducer_override(obj)


def command_for(
    kind: type[Job], *, processes: int, local: bool, words: Sequence[str] = ()
) -> list[str]:
    """`words` are a trial's parameters."""
    python = literal(sys.executable) if local else "python3"
    arguments = [f"$({KIT_VARIABLE})/kit.zip", "call", *words]
    return kind.python_command(python, arguments, processes=processes)


def starter_for(kind: type[Job], wishes: Wishes, *, local: bool, words: Sequence[str] = ()) -> Obj:
    """A job that calls the function."""
    processes = wishes.overrides.processes or wishes.overrides.gpus or 1
    command = command_for(kind, processes=processes, local=local, words=words)
    spec = kind.starter_spec({"image": UNSET_IMAGE, "command": command})
    head = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
    return {**head, "metadata": {}, "spec": spec}


def carrying(
    wishes: Wishes,
    function: Function,
    arguments: Mapping[str, object],
    *,
    local: bool,
    readers: Mapping[str, Any] | None = None,
    objective: str | None = None,
) -> Wishes:
    """`readers` turn a trial's parameters from text into arguments."""
    readers = readers or {}
    _check_fit(function, {**arguments, **readers})
    try:
        _Pickler(buffer := io.BytesIO(), protocol=4).dump((function, dict(arguments), readers))
    except Exception as error:
        raise InvalidInput(
            f"{_name(function)} cannot be sent: {error}\n"
            "  fix: make open files, connections and locks inside the function"
        ) from None
    pickled = buffer.getvalue()
    # One that is imported by name runs on any Python. Bytecode runs on its own only.
    has_bytecode = b"_make_function" in pickled
    about = {
        "python": _PYTHON if has_bytecode else None,
        "objective": objective,
        "sources": dict(_cells(pickled)),
    }
    files = {
        "call.pickle": pickled,
        "call.json": json.dumps(about).encode(),
        **(dict(_package_files(cloudpickle)) if b"cloudpickle" in pickled else {}),
    }
    transfers = replace(wishes.transfers, call=files)
    if wishes.code:
        return replace(wishes, transfers=transfers)
    home = _home_of(function)
    siblings = None if local or home is None else _siblings(home, wishes)
    return replace(wishes, code=home, transfers=replace(transfers, code_files=siblings))


def _check_fit(function: Function, arguments: Mapping[str, object]) -> None:
    """Better now than after a wait for GPUs."""
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InvalidInput(f"calling {_name(function)} would not run it\n  fix: use a plain def")
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise InvalidInput(f"{_name(function)} cannot be called like that: {error}") from None
    except ValueError:  # it has no signature
        pass


def _name(function: Function) -> str:
    return getattr(function, "__name__", "the function")


def _home_of(function: Function) -> Path | None:
    """The folder that its module is imported from. None for an installed package."""
    module = inspect.getmodule(getattr(function, "func", function))
    if not (module and (file := getattr(module, "__file__", None))) or not Path(file).is_file():
        return Path.cwd()  # a notebook, or a prompt
    path = Path(file).resolve()
    installed = (Path(sysconfig.get_path(each)).resolve() for each in ("purelib", "stdlib"))
    package = module.__package__ or ""
    if any(map(path.is_relative_to, installed)) or package.partition(".")[0] == "muster":
        return None
    return path.parents[package.count(".") + bool(package)]


def _siblings(home: Path, wishes: Wishes) -> list[str]:
    """Nobody chose this folder, so it gives only its modules and its small, visible files."""
    places = map(locate, (*wishes.transfers.inputs.values(), *wishes.transfers.outputs.values()))
    hidden = [*home.glob(".*"), *(place for place in places if isinstance(place, Path))]
    sizes = {
        path: (home / path).stat().st_size
        for path in project_files(home, but=hidden)
        if "/." not in path and not path.endswith(".ipynb")
    }
    modules = [path for path in sizes if path.endswith(".py")]
    room, others = _ALL_SIBLINGS, []
    for path in sorted(sizes.keys() - modules, key=lambda path: (path.count("/"), sizes[path])):
        if sizes[path] <= min(room, _LARGEST_SIBLING):
            room -= sizes[path]
            others.append(path)
    return [*modules, *others]


def _cells(pickled: bytes) -> Iterator[tuple[str, list[str]]]:
    """The source of what was defined where no file will be, for tracebacks to quote."""
    for name in {*linecache.cache, getattr(sys.modules["__main__"], "__file__", None) or ""}:
        if name and name.encode(errors="replace") in pickled:
            yield name, linecache.getlines(name)


def _package_files(package: Any) -> Iterator[tuple[str, bytes]]:
    folder = Path(package.__file__).parent
    return ((f"{folder.name}/{path.name}", path.read_bytes()) for path in folder.glob("*.py"))
