"""The supervisor's end of one container: start its guardian, and hear what happens."""

import asyncio
import marshal
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

START_ERROR = 128


# Our own scripts are deaf to the user's Python settings, and quick to start.
_PYTHON = (sys.executable, "-I", "-S")
_HERE = Path(__file__).parent
# Imported, since a file that is run by its path is compiled every time.
_GUARDIAN = "import sys; sys.path.append(sys.argv[1]); import guardian; guardian.main()"


def door(pod_folder: Path, container: str) -> Path:
    """The socket on which a container's guardian takes requests."""
    return pod_folder / f"{container}.sock"


def entrance(socket: Path, *, terminal: bool = False) -> list[str]:
    """The words to put before a command, to run it in the container behind that door."""
    return [*_PYTHON, str(_HERE / "enter.py"), *(["--terminal"] if terminal else []), str(socket)]


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    directory: Path
    sandbox: list[str]
    """The bubblewrap command that shows the volumes at their paths, if one is used."""


class CannotStart(Exception):
    """A container cannot be set up as its pod describes it."""


class Container:
    def __init__(self, on_output: Callable[[], None]) -> None:
        self._on_output = on_output
        self._guardian: asyncio.subprocess.Process
        self._group = 0

    async def start(self, launch: Launch, log: BinaryIO, socket: Path) -> None:
        # The guardian sits inside the sandbox and hears from us by pipe, so bubblewrap, which
        # dies of SIGTERM without passing it on, is never signalled.
        self._guardian = await asyncio.create_subprocess_exec(
            *launch.sandbox,
            *(*_PYTHON, "-c", _GUARDIAN, _HERE),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            pass_fds=[log.fileno()],
            start_new_session=True,
        )
        settings = {
            "command": launch.command,
            "environment": launch.environment,
            "directory": str(launch.directory),
            "log": log.fileno(),
            "socket": str(socket),
        }
        self._orders.write(marshal.dumps(settings))
        word, detail = await self._hear()
        if word != "started":
            await self._guardian.wait()
            raise CannotStart(detail or "its guardian process did not start")
        self._group = int(detail)

    def terminate(self) -> None:
        if not self._orders.is_closing():
            self._orders.write(b"T")

    def kill(self) -> None:
        self._orders.close()

    async def wait(self) -> int:
        """The exit code, once every process of the container is gone."""
        word, detail = await self._hear()
        while word == "output":
            self._on_output()
            word, detail = await self._hear()
        if word != "exited":  # somebody killed the guardian
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)
        self._orders.close()
        await self._guardian.wait()
        return int(detail) if word == "exited" else 128 + signal.SIGKILL

    @property
    def _orders(self) -> asyncio.StreamWriter:
        assert self._guardian.stdin is not None
        return self._guardian.stdin

    async def _hear(self) -> tuple[str, str]:
        assert self._guardian.stdout is not None
        line = await self._guardian.stdout.readline()
        word, _, detail = line.decode().strip().partition(" ")
        return word, detail
