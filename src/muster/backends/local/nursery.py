"""Forks guardians, which is several times quicker than starting Python for each.

Run on its own, like the guardian. Its stdin is a socket, on which each message brings a new
guardian's three standard streams. It ends with the supervisor.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os

import guardian  # type: ignore[import-not-found]


def main() -> None:
    os.get_exec_path()  # it imports `warnings`, which each guardian would otherwise do anew
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leave no zombies
    requests = _socket.socket(fileno=0)
    while parcels := requests.recvmsg(1, _socket.CMSG_SPACE(12))[1]:
        streams = memoryview(parcels[0][2]).cast("i").tolist()
        if not os.fork():
            requests.detach()
            _become_guardian(streams)
        for stream in streams:
            os.close(stream)


def _become_guardian(streams: list[int]) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for standard, stream in enumerate(streams):
        os.dup2(stream, standard)
        os.close(stream)
    guardian.main()
