"""How fast the operator makes pods, beside the API server's own limit.

    tools/with-cluster .venv/bin/python benchmarks/cluster.py [JOBSxPODS ...]

The operator's time runs from the first job's POST until a watch has seen every pod. The floor is
the time to POST as many pods directly, over 16 connections.
"""

import statistics
import sys

from _cluster import Namespace, call, job, pod, wait_for_rest
from _measure import cpu_seconds, peak_memory_mb, report, target, workbench

CASES = ["1x4", "1x256", "100x4"]
TARGETS = {"1x256": 2.0, "100x4": 2.8}
ROUNDS = 3


def clear(space: Namespace, operator: int) -> None:
    wait_for_rest(operator)
    for collection in (space.jobs, space.pods, f"{space.path}/services"):
        call("DELETE", collection)
    wait_for_rest(operator)


def compare(case: str, space: Namespace, operator: int) -> None:
    jobs, size = map(int, case.split("x"))
    pods = jobs * size
    floors, ours, costs = [], [], []
    for _ in range(ROUNDS):
        floors.append(space.seconds_until_pods(space.pods, [pod() for _ in range(pods)], pods))
        clear(space, operator)
        spent = cpu_seconds(operator)
        ours.append(space.seconds_until_pods(space.jobs, [job(size) for _ in range(jobs)], pods))
        costs.append(cpu_seconds(operator) - spent)
        clear(space, operator)
    floor, muster = statistics.median(floors), statistics.median(ours)
    report(f"{jobs} job(s) of {size} pods", {"direct POSTs": floor, "muster": muster})
    print(f"  the operator's processor time: {statistics.median(costs) / pods * 1000:.1f} ms a pod")
    if case in TARGETS:
        target("times the floor", muster / floor, at_most=TARGETS[case])


if __name__ == "__main__":
    with workbench() as folder, Namespace() as space, space.operator(folder) as pid:
        for each in sys.argv[1:] or CASES:
            compare(each, space, pid)
        print(f"\nThe operator's peak memory: {peak_memory_mb(pid):.0f} MB")
