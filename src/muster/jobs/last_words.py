"""What the end of a log says about why a process died."""

import re

_LONGEST_LINE = 400
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
# torch writes `[rank1]: `, and Open MPI `[1,0]<stderr>:`.
_RANK_PREFIX = re.compile(r"^(?:\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std(?:err|out)>: ?)*")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?::|$)")
_LAUNCHER_SUMMARY = re.compile(r"ChildFailedError|SignalException")
_COMPLAINT = re.compile(
    r"error|fatal|fail|exception|abort|panic|denied|refused|not found|no such|can't|cannot|"
    r"could not|killed|segmentation fault",
    re.IGNORECASE,
)
_UNREACHABLE = re.compile(
    r"name or service not known|temporary failure in name resolution|could not resolve|"
    r"host not found|no address associated|connection refused|failed to connect|"
    r"RendezvousConnectionError",
    re.IGNORECASE,
)
_PEER_GONE = re.compile(
    r"connection (?:closed|reset) by|DistNetworkError|DistStoreError|Rendezvous\w*Error|"
    r"gloo/transport|timed out (?:waiting|after)|watchdog caught collective|remote process exited|"
    r"socket closed|coordination ?service|errors_impl\.UnavailableError|horovod has been shut down",
    re.IGNORECASE,
)


def plain_lines(log: str) -> list[str]:
    """The lines as a terminal would leave them: no colours, and each progress bar's last state."""
    drawn = (line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n"))
    lines = (_ESCAPES.sub("", line).rstrip() for line in drawn)
    return [line[:_LONGEST_LINE] for line in lines if line]


def own_error(log: str) -> str:
    """The process's own exception, not its launcher's summary. Empty if it died in silence."""
    lines = plain_lines(log)
    if raised := _last_exceptions(lines):
        return next((error for error in raised if not is_echo(error)), raised[0])
    complaints = [line for line in lines[-5:] if _COMPLAINT.search(line)]
    return complaints[-1].strip() if complaints else ""


def own_traceback(log: str, error: str, *, lines: int) -> list[str]:
    """The last lines that lead up to `error`, or else the last lines of all."""
    everything = plain_lines(log)
    ends = [number for number, line in enumerate(everything, 1) if error and line.endswith(error)]
    return everything[: ends[-1] if ends else None][-lines:]


def is_echo(error: str) -> bool:
    """Whether an error only says that a peer had gone."""
    return bool(_PEER_GONE.search(error))


def could_not_connect(log: str) -> bool:
    return bool(_UNREACHABLE.search(log))


def same_error(one: str, other: str) -> bool:
    """Ports, process ids and addresses differ from one attempt to the next."""
    numbers = re.compile(r"0x[0-9a-f]+|\d+")
    return numbers.sub("0", one) == numbers.sub("0", other)


def _last_exceptions(lines: list[str]) -> list[str]:
    """The last exception of each rank that shares this log."""
    in_traceback: set[str] = set()
    raised: dict[str, str] = {}
    for line in lines:
        text = _RANK_PREFIX.sub("", line)
        rank = line.removesuffix(text).strip()
        if text.endswith("Traceback (most recent call last):") or text.startswith('  File "'):
            in_traceback.add(rank)
        elif rank in in_traceback and _EXCEPTION.match(text):
            in_traceback.discard(rank)
            if not _LAUNCHER_SUMMARY.search(text):
                raised[rank] = text
    return list(raised.values())
