"""Install packages beside those that a Python already has, and leave those as they are."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile

_KEEP_SEARCH_PATH = """\
import sys

sys.path[2:2] = {!r}
"""


def install(python: str, requirements: list[str], folder: str, project: object) -> int:
    """The exit code of pip, whose messages go to standard error.

    A requirement that is a path is read from the `project` folder, if there is one.
    """
    here = str(project) if project else None
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"]
    os.makedirs(folder, exist_ok=True)
    # Alone, `--target` would fetch again what is already there, such as gigabytes of torch.
    lacking = _lacking(pip, requirements, here)
    wanted = ["--", *requirements] if lacking is None else ["--no-deps", "--", *lacking]
    quiet = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore"}
    if lacking == []:
        return 0
    command = [*pip, "--target", folder, *wanted]
    return subprocess.run(command, cwd=here, env=quiet, stdout=2, check=False).returncode


def keep_search_path(folder: str) -> None:
    """A pod's PYTHONPATH replaces its image's, which is put back here."""
    if theirs := os.environ.get("PYTHONPATH"):
        with open(os.path.join(folder, "sitecustomize.py"), "w") as file:
            file.write(_KEEP_SEARCH_PATH.format(theirs.split(os.pathsep)))


def _lacking(pip: list[str], requirements: list[str], here: str | None) -> list[str] | None:
    """What pip would add. None if it cannot say: it is too old, or is about to fail."""
    with tempfile.TemporaryDirectory() as scratch:
        report = os.path.join(scratch, "report.json")
        rehearsal = [*pip, "--dry-run", "--report", report, "--", *requirements]
        if subprocess.run(rehearsal, cwd=here, capture_output=True, check=False).returncode:
            return None
        with open(report, encoding="utf-8") as file:
            entries = json.load(file)["install"]
    if any(entry.get("is_direct") and "vcs_info" in entry["download_info"] for entry in entries):
        return None
    return [
        entry["download_info"]["url"]
        if entry.get("is_direct")
        else "{name}=={version}".format(**entry["metadata"])
        for entry in entries
    ]
