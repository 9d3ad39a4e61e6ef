"""What a local run costs, beside bare processes and torchrun.

python benchmarks/local.py [--repeats 3] [--log-mb 1000]
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from _measure import (
    MUSTER,
    cpu_seconds,
    median_seconds,
    peak_memory_mb,
    report,
    run,
    target,
    workbench,
)

RANKS = 2
QUIET_SECONDS = 5
MUSTER_RUN = [MUSTER, "run", "--kind", "pytorch", "--workers", str(RANKS), "--", sys.executable]

PRINT = """
import os
print("rank", os.environ["RANK"], "done")
"""
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == 2
print("rank", dist.get_rank(), "done")
dist.destroy_process_group()
"""
FLOOD = """
import os, sys
megabyte = (b"step=1 loss=0.5 ".ljust(99, b".") + b"\\n") * 10_000
for _ in range(int(sys.argv[1])):
    sys.stdout.buffer.write(megabyte)
print("quiet", flush=True)
open(f"gate-{os.environ['RANK']}").read()
"""


def bare(script: Path) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # One thread each, as torchrun sets it, and as muster does on two cores.
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, script],
            env={**os.environ, **shared, "WORLD_SIZE": str(RANKS), "RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(RANKS)
    ]
    return "".join(rank.communicate()[0] for rank in ranks)


def with_muster(script: Path) -> str:
    return run(*MUSTER_RUN, script, cwd=script.parent)


def with_torchrun(script: Path) -> str:
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return run("torchrun", *local, f"--nproc-per-node={RANKS}", script)


def compare(title: str, script: Path, source: str, repeats: int) -> dict[str, float]:
    def checked(launch) -> None:
        if (output := launch(script)).count("done") != RANKS:
            sys.exit(f"{launch.__name__}: not every rank finished:\n{output}")

    script.write_text(source)
    launchers = {"bare processes": bare, "muster": with_muster, "torchrun": with_torchrun}
    contenders = {name: partial(checked, launch) for name, launch in launchers.items()}
    median_seconds(contenders, repeats=1)  # so that none pays for a cold disk cache
    seconds = median_seconds(contenders, repeats=repeats)
    report(title, seconds)
    return seconds


def flood(folder: Path, megabytes: int) -> None:
    """The foreground command is the supervisor, and passes every line on to its reader."""
    (folder / "flood.py").write_text(FLOOD)
    gates = [folder / f"gate-{rank}" for rank in range(RANKS)]
    for gate in gates:
        os.mkfifo(gate)
    command = [*MUSTER_RUN, "flood.py", str(megabytes // RANKS)]
    start, lines, quiet = time.perf_counter(), 0, 0
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as supervisor:
        try:
            for line in supervisor.stdout:
                lines += 1
                quiet += line.endswith(b"quiet\n")
                if quiet == RANKS:
                    break
            if lines != RANKS * (megabytes // RANKS * 10_000 + 1):
                sys.exit(f"muster passed on {lines} lines, which is not all of them")
            seconds, before = time.perf_counter() - start, cpu_seconds(supervisor.pid)
            time.sleep(QUIET_SECONDS)
            idle = (cpu_seconds(supervisor.pid) - before) / QUIET_SECONDS
            memory = peak_memory_mb(supervisor.pid)
        except BaseException:
            supervisor.terminate()
            raise
        for gate in gates:
            gate.write_text("")

    print(f"\n{RANKS} ranks write {megabytes} MB of logs, shown in {seconds:.1f} s, then go quiet")
    target("the supervisor's peak memory, MB", memory, at_most=80)
    target("its share of one core while they are quiet, %", 100 * idle, at_most=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--log-mb", type=int, default=1000)
    args = parser.parse_args()
    with workbench() as folder:
        seconds = compare("2 ranks that only print", folder / "hello.py", PRINT, args.repeats)
        target("muster / torchrun", seconds["muster"] / seconds["torchrun"], at_most=0.2)
        seconds = compare("A 2-rank gloo all-reduce", folder / "sum.py", ALL_REDUCE, args.repeats)
        target("muster / bare", seconds["muster"] / seconds["bare processes"], at_most=1.2)
        flood(folder, args.log_mb)


if __name__ == "__main__":
    main()
