"""What a local run costs, beside bare processes and torchrun.

python benchmarks/local.py [--repeats 3]
"""

import argparse
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

from _measure import MUSTER, median_seconds, report, run, target, workbench

RANKS = 2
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with workbench() as folder:
        seconds = compare("2 ranks that only print", folder / "hello.py", PRINT, args.repeats)
        target("muster / torchrun", seconds["muster"] / seconds["torchrun"], at_most=0.2)
        seconds = compare("A 2-rank gloo all-reduce", folder / "sum.py", ALL_REDUCE, args.repeats)
        target("muster / bare", seconds["muster"] / seconds["bare processes"], at_most=1.2)


if __name__ == "__main__":
    main()
