"""The Tab key."""

import os
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.support.needs import REPOSITORY, need
from tests.support.waiting import wait_until

SHELLS = {
    "bash": (["--norc", "-i"], ""),
    "zsh": (["--no-rcs", "-i"], "bindkey -e; autoload compinit; compinit -uD; "),
    "fish": (["--no-config", "-i"], "fish_default_key_bindings; "),
}


def offered(local, line, **variables):
    """What bash is told to offer at the end of the line."""
    asking = {"COMP_WORDS": f"muster {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    done = local(env={"_MUSTER_COMPLETE": "bash_complete", **asking, **variables})
    assert done.stderr == ""
    return [offer.removeprefix("plain,") for offer in done.stdout.split()]


def state_of(home):
    return {path: path.stat().st_mtime_ns for path in [home, *home.rglob("*")]}


def test_values_are_offered_and_nothing_is_created(local):
    (local.directory / "pyproject.toml").write_text("[tool.muster")
    expected = {
        "run --kind p": ["pytorch", "paddle"],
        "run --workers many --on ": ["local", "k8s"],
        "list --kubeconfig ": ["file,"],
        "why --from ": ["file,"],
        "example te": ["tensorflow"],
        "logs ": [],
        "nonsense --x": [],
    }
    assert {line: offered(local, line) for line in expected} == expected
    assert not local.home.exists()


def test_local_runs_are_offered_from_a_store_that_is_left_as_it_was(local):
    local("run", "--name", "done", "--", "true")
    before = state_of(local.home)
    assert offered(local, "why ") == ["done"]
    assert state_of(local.home) == before

    local("run", "--name", "live", "-n", "team", "--detach", "--", "sleep", "600")
    assert offered(local, "delete done ") == ["live", "done"]
    assert offered(local, "get -n team ") == ["live"]
    assert offered(local, "logs ", MUSTER_ON="k8s") == []

    (local.directory / "state.db").write_text("not a database")
    assert offered(local, "logs ", MUSTER_HOME=str(local.directory)) == []


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zsh", "fish"))]
)
def test_a_real_shell_completes_once_set_up_as_the_manual_says(local, shell):
    need(shutil.which(shell), shell)
    flags, preamble = SHELLS[shell]
    manual = (REPOSITORY / "docs/commands.md").read_text()
    [setup] = re.findall(rf"(?m)^(.*_MUSTER_COMPLETE={shell}_source.*?) *#", manual)
    local("run", "--name", "mnist", "--", "true")
    (local.directory / "job.yaml").touch()
    typed = "muster rer\tmn\t--rep\t", "muster check jo\t"
    # Ctrl-A goes to the start of the line, which is then printed instead of run.
    keys = "".join(f"{line}\x01printf %s+ \r" for line in typed)

    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return text in screen

    process = subprocess.Popen(
        ["setsid", "--ctty", shell, *flags],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        cwd=local.directory,
        env={**local.environment, "HOME": str(local.directory), "TERM": "xterm"},
    )
    try:
        os.write(ours, f"{preamble}{setup}; printf %s+ set up\r".encode())
        wait_until(lambda: shows(b"set+up+"))
        os.write(ours, f"{keys}printf %s+ the end\r".encode())
        wait_until(lambda: shows(b"the+end+"))
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    assert b"muster+rerun+mnist+--replace+" in screen
    assert b"muster+check+job.yaml+" in screen
