"""The parent of one container's processes. Run by path, with the standard library only.

It adopts whatever the command orphans, so no double fork or new session escapes it, and it ends
them all when the command exits or the supervisor dies. It writes the log itself, so the log
survives the supervisor and never passes through it.

    stdin   one marshalled dict of settings; once started, `T` to terminate; end of file to kill
    stdout  lines: `started PID`, `output`, then `exited CODE` or `failed MESSAGE`
    socket  requests from `enter.py` to run one more command in here
"""

import ctypes
import fcntl
import marshal
import os
import selectors
import signal
import socket
import subprocess
import sys
import termios
from contextlib import suppress
from functools import partial

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def children() -> list[int]:
    """Our living children, the adopted ones included."""
    found = []
    with suppress(FileNotFoundError):
        for entry in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(entry))
    return found


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def report(line: str, *, droppable: bool = False) -> None:
    os.set_blocking(1, not droppable)
    with suppress(BlockingIOError, BrokenPipeError):
        os.write(1, line.encode(errors="replace") + b"\n")


class Guardian:
    def __init__(self, environment: dict[str, str], log: int) -> None:
        self._environment = environment
        self._log = log
        self._selector = selectors.DefaultSelector()
        self._spawned: list[subprocess.Popen[bytes]] = []  # kept, or they would reap for us
        self._guests: dict[int, socket.socket] = {}
        self._terminated: set[int] = set()
        self._main = 0
        self._exit_code: int | None = None
        self._childless = self._killing = False

    def run(self, command: list[str], door: socket.socket) -> int:
        wakeups, wakeup_end = socket.socketpair()
        wakeup_end.setblocking(False)
        signal.set_wakeup_fd(wakeup_end.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)

        output, output_end = os.pipe()
        os.set_blocking(output, False)
        self._main = self._spawn(command, [subprocess.DEVNULL, output_end, output_end])
        report(f"started {self._main}")
        self._selector.register(0, selectors.EVENT_READ, self._obey)
        self._selector.register(output, selectors.EVENT_READ, partial(self._copy, output))
        self._selector.register(wakeups, selectors.EVENT_READ, partial(self._wake, wakeups))
        self._selector.register(door, selectors.EVENT_READ, partial(self._admit, door))
        try:
            while not self._is_over():
                for key, _ in self._selector.select():
                    key.data()
        finally:
            self._kill_everything()
        while self._copy(output):
            pass
        return self._exit_code or 0

    def _is_over(self) -> bool:
        # A shell dies of SIGTERM at once, while the program that it ran is still checkpointing.
        in_grace = bool(self._terminated) and not self._childless
        return self._killing or (self._exit_code is not None and not in_grace)

    def _spawn(self, command: list[str], streams: list[int], *, terminal: bool = False) -> int:
        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        stdin, stdout, stderr = streams
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=self._environment,
            start_new_session=True,
            preexec_fn=prepare,
        )
        self._spawned.append(process)
        return process.pid

    def _obey(self) -> None:
        if os.read(0, 64):
            self._terminate(self._main)
        else:
            self._killing = True

    def _terminate(self, group: int) -> None:
        if group not in self._terminated:
            self._terminated.add(group)
            signal_group(group, signal.SIGTERM)

    def _copy(self, output: int) -> bool:
        try:
            chunk = os.read(output, 1 << 20)
        except BlockingIOError:
            return False
        with suppress(OSError):  # a full disk costs the log, not the training
            while chunk:
                chunk = chunk[os.write(self._log, chunk) :]
        report("output", droppable=True)
        return True

    def _wake(self, wakeups: socket.socket) -> None:
        if set(wakeups.recv(4096)) - {signal.SIGCHLD}:
            self._terminate(self._main)
        while self._reap(os.WNOHANG):
            pass
        if self._terminated and self._exit_code is not None:
            # Nobody is left to pass the signal on to those that made groups of their own.
            for orphan in children():
                with suppress(ProcessLookupError):
                    self._terminate(os.getpgid(orphan))

    def _reap(self, flags: int) -> bool:
        try:
            pid, status = os.waitpid(-1, flags)
        except ChildProcessError:
            self._childless = True
            return False
        code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
        if pid == self._main:
            self._exit_code = code
        elif guest := self._guests.pop(pid, None):
            with suppress(OSError):
                guest.send(bytes([code]))
        return pid != 0

    def _kill_everything(self) -> None:
        for group in (self._main, *self._guests):
            signal_group(group, signal.SIGKILL)
        while not self._childless:  # each death hands us the next generation
            for child in children():
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(child, signal.SIGKILL)
            self._reap(0)
            while self._reap(os.WNOHANG):
                pass

    def _admit(self, door: socket.socket) -> None:
        guest, _ = door.accept()
        streams: list[int] = []
        try:
            _, streams, _, _ = socket.recv_fds(guest, 1, 3)
            with guest.makefile("rb") as request:
                command, terminal = marshal.load(request)
            pid = self._spawn(command, streams, terminal=terminal)
        except (OSError, EOFError, ValueError, subprocess.SubprocessError) as error:
            with guest, suppress(OSError, IndexError):
                os.write(streams[2], f"muster: {explain(error)}\n".encode())
                guest.send(bytes([127]))
        else:
            self._childless = False
            self._guests[pid] = guest
            self._selector.register(guest, selectors.EVENT_READ, partial(self._relay, guest, pid))
        for stream in streams:
            os.close(stream)

    def _relay(self, guest: socket.socket, pid: int) -> None:
        """Each byte from a guest is a signal for its command, which may not outlast it."""
        try:
            numbers = guest.recv(64)
        except ConnectionError:
            numbers = b""
        if pid in self._guests:
            for number in numbers or [signal.SIGKILL]:
                signal_group(pid, number)
        if not numbers:
            self._selector.unregister(guest)
            guest.close()


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot run {error.filename}: {error.strerror}"
    return str(error)


def main() -> None:
    try:
        settings = marshal.load(sys.stdin.buffer)
    except EOFError:
        return
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        # A socket's path must be short, so name it from its own folder.
        folder, name = os.path.split(settings["socket"])
        os.chdir(folder)
        door = socket.socket(socket.AF_UNIX)
        door.bind(name)
        door.listen(64)
        os.chdir(settings["directory"])
        code = Guardian(settings["environment"], settings["log"]).run(settings["command"], door)
    except (OSError, ValueError) as error:
        report("failed " + " ".join(explain(error).split()))
    else:
        report(f"exited {code}")


if __name__ == "__main__":
    main()
