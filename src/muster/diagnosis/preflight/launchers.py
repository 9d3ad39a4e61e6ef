"""Launcher flags that disagree with the job, so that its ranks never meet."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from muster.diagnosis.fixes import edit
from muster.diagnosis.preflight.subjects import Main, is_python, program
from muster.diagnosis.wording import counted
from muster.frameworks.job import Job
from muster.manifest.problems import Problem, Severity

_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SWITCHES = ("standalone", "use-env", "no-python", "run-path")
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|0\.0\.0\.0)(:\d+)?")


def torchrun_flags(main: Main) -> dict[str, str] | None:
    """torchrun's own flags, with `-` for `_`. None if the command is not seen to use torchrun."""
    words = iter(main.words)
    if not any(program(word) in _TORCHRUN for word in words):
        return None
    flags = {}
    for word in words:
        if not word.startswith("--"):
            break
        name, equals, value = word[2:].partition("=")
        name = name.replace("_", "-")
        flags[name] = value if equals or name in _SWITCHES else next(words, "")
    return flags


def told_processes(main: Main) -> int | None:
    """How many processes torchrun would be told to start, where the kind of job tells it."""
    told = main.variables.get("PET_NPROC_PER_NODE", "")
    return int(told) if told.isdecimal() else None


def is_one_process(main: Main) -> bool:
    """Whether the command is a bare `python script.py`."""
    words = main.words
    plain = bool(main.container.get("command")) and bool(words) and is_python(words[0])
    script = next((word for word in words[1:] if word != "-u"), "")
    return plain and script.endswith(".py") and not {"&&", ";"} & set(words)


def with_torchrun(main: Main) -> str:
    advice = "start the script with torchrun"
    command = main.container["command"]
    if not is_python(command[0]) or "-u" in main.container.get("args", ())[:1]:
        return f"{advice}, in place of python"
    rest = command[2:] if command[1:2] == ["-u"] else command[1:]
    return edit(advice, main.path, {"command": ["torchrun", *rest]})


def disagreeing_flags(job: Job, mains: Sequence[Main]) -> Iterator[Problem]:
    nodes, ranks = len(job.replicas), set[str]()
    for main in mains:
        flags = torchrun_flags(main)
        if flags is None or "PET_NNODES" not in main.variables:
            continue
        asked, rank = flags.get("nnodes", ""), flags.get("node-rank", "")
        fewest, most = asked.partition(":")[0], asked.rpartition(":")[2]
        is_static = flags.get("rdzv-backend", "static") == "static" and not job.scalable
        if "standalone" in flags and nodes > 1:
            message = f"with --standalone, each of the {nodes} replicas trains alone"
            yield _flag_problem(main, "standalone", message, "warning")
        elif fewest.isdecimal() and int(fewest) > nodes:
            message = f"--nnodes is {asked} and the job has {counted(nodes, 'replica')}"
            yield _flag_problem(main, "nnodes", f"{message}, so it waits for ever", "error")
        elif most.isdecimal() and int(most) < nodes:
            message = f"--nnodes is {asked}, so not all of the {nodes} replicas train together"
            yield _flag_problem(main, "nnodes", message, "warning")
        elif is_static and rank.isdecimal() and (main.role.size > 1 or rank in ranks):
            message = f"more than one replica would have --node-rank {rank}"
            yield _flag_problem(main, "node-rank", message, "error")
        ranks.add(rank)
        if main.role.size > 1 or main is not mains[0]:
            for name in ("master-addr", "rdzv-endpoint"):
                if _LOOPBACK.fullmatch(flags.get(name, "")):
                    message = f"on a cluster {flags[name]} is each pod itself, and not rank 0"
                    yield _flag_problem(main, name, message, "warning")


def missing_processes(job: Job, mains: Sequence[Main]) -> Iterator[Problem]:
    for main in mains:
        world = main.variables.get("WORLD_SIZE", "")
        counts_more = world.isdecimal() and int(world) > len(job.replicas)
        if counts_more and told_processes(main) and is_one_process(main):
            yield Problem(
                (*main.path, "command"),
                f"WORLD_SIZE will be {world}, but plain python starts one process in each replica: "
                "unless the script starts the others, it waits for them for ever",
                with_torchrun(main),
                "rendezvous-timeout",
                "warning",
            )


def _flag_problem(main: Main, flag: str, message: str, severity: Severity) -> Problem:
    spelled = re.compile(f"--{flag.replace('-', '[-_]')}(=.*)?")
    advice = f"remove --{flag}: the job tells torchrun all that by itself"
    for field in ("command", "args"):
        words = main.container.get(field) or []
        if any(map(spelled.fullmatch, words)):
            takes_value = flag not in _SWITCHES
            kept = [
                word
                for before, word in pairwise(["", *words])
                if not spelled.fullmatch(word)
                and not (takes_value and spelled.fullmatch(before) and "=" not in before)
            ]
            fix = edit(advice, main.path, {field: kept})
            return Problem((*main.path, field), message, fix, "rendezvous-timeout", severity)
    return Problem(main.command_path, message, advice, "rendezvous-timeout", severity)
