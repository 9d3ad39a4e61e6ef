"""Show volumes at their mount paths through bubblewrap, leaving the host's folders untouched."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from muster.backends.local.volumes import Mount

_MOST_ENTRIES = 1000


@cache
def is_available() -> bool:
    return _runs(["--dev-bind", "/", "/"])


def sandbox(mounts: Sequence[Mount], *, directory: Path, state: Path) -> list[str] | None:
    """The bubblewrap command for these mounts, or None where it cannot do the job."""
    targets = [Path(os.path.realpath(mount.path)) for mount in mounts]
    needed = (directory, state, Path(sys.prefix), Path(sys.base_prefix), Path(__file__))
    if any(path.resolve().is_relative_to(target) for path in needed for target in targets):
        return None
    # bubblewrap would make a missing mount point on the host, so its parent is rebuilt in memory.
    outermost = [each for each in targets if not any(other in each.parents for other in targets)]
    rebuilt = sorted({_nearest_folder(each) for each in outermost if not os.path.exists(each)})
    if directory.resolve() in rebuilt:  # what the job saved there would vanish
        return None
    arguments = [] if Path("/") in rebuilt else ["--dev-bind", "/", "/"]
    try:
        for folder in rebuilt:
            arguments += _rebuild(folder)
    except OSError:
        return None
    for mount, target in zip(mounts, targets, strict=True):
        arguments += [
            "--ro-bind" if mount.read_only else "--dev-bind",
            str(mount.source),
            str(target),
        ]
    return ["bwrap", *arguments, "--"] if _runs(arguments) else None


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.parents if os.path.isdir(parent))


def _rebuild(folder: Path) -> Iterator[str]:
    entries = list(folder.iterdir())
    if len(entries) > _MOST_ENTRIES:
        raise OSError(f"{folder} has too many entries to bind one by one")
    if folder != Path("/"):
        yield from ("--tmpfs", str(folder))
    for entry in entries:
        if entry.is_symlink():
            yield from ("--symlink", str(entry.readlink()), str(entry))
        else:
            yield from ("--dev-bind-try", str(entry), str(entry))


def _runs(arguments: list[str]) -> bool:
    if not shutil.which("bwrap"):
        return False
    trial = ["bwrap", *arguments, "--", "/bin/sh", "-c", ":"]
    return (
        subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode
        == 0
    )
