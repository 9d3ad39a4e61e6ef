"""How fast the operator makes pods, beside the API server's own limit.

    tools/with-cluster .venv/bin/python benchmarks/cluster.py [JOBSxPODS ...]

The operator's time runs from the first job's POST until a watch has seen every pod. The floor is
the time to POST as many pods directly, over 16 connections. The pods name a scheduler that does
not exist, so nothing runs. The client is kept light, as it shares the machine with what it times.
"""

import http.client
import json
import os
import secrets
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from _measure import MUSTER, cpu_seconds, peak_memory_mb, report, run, target, workbench

from muster.backends.kubernetes.access import load_access
from muster.objects import Obj

CASES = ["1x4", "1x256", "100x4"]
TARGETS = {"1x256": 2.0, "100x4": 2.8}
ROUNDS = 3
CONNECTIONS = 16

KUBECONFIG = os.environ.get("MUSTER_TEST_KUBECONFIG") or sys.exit("run it under tools/with-cluster")
ACCESS = load_access(KUBECONFIG, None)
HEADERS = {**dict(ACCESS.headers), "Content-Type": "application/json"}
NAMESPACE = f"bench-{secrets.token_hex(4)}"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
PODS = f"{CORE}/pods"
JOBS = f"/apis/kubeflow.org/v1/namespaces/{NAMESPACE}/pytorchjobs"
POD_SPEC = {
    "schedulerName": "nobody",
    "containers": [{"name": "pytorch", "image": "example.com/unused", "command": ["true"]}],
}

per_thread = threading.local()


def connect() -> http.client.HTTPSConnection:
    host = urlsplit(ACCESS.server).netloc
    return http.client.HTTPSConnection(host, context=ACCESS.tls, timeout=300)


def call(method: str, path: str, body: Obj | None = None) -> Obj:
    if not hasattr(per_thread, "connection"):
        per_thread.connection = connect()
    per_thread.connection.request(method, path, body and json.dumps(body), HEADERS)
    reply = per_thread.connection.getresponse()
    text = reply.read()
    if reply.status >= 300:
        sys.exit(f"{method} {path}: {reply.status} {text[:300]!r}")
    return json.loads(text)


def pod() -> Obj:
    return {"metadata": {"name": f"pod-{secrets.token_hex(4)}"}, "spec": POD_SPEC}


def job(pods: int) -> Obj:
    roles = {
        role: {"replicas": size, "restartPolicy": "Never", "template": {"spec": POD_SPEC}}
        for role, size in {"Master": 1, "Worker": pods - 1}.items()
        if size
    }
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": f"job-{secrets.token_hex(4)}"},
        "spec": {"pytorchReplicaSpecs": roles},
    }


def seconds_until_pods(collection: str, bodies: list[Obj], expected: int) -> float:
    version = call("GET", PODS)["metadata"]["resourceVersion"]
    with closing(connect()) as watch, ThreadPoolExecutor(CONNECTIONS) as pool:
        watch.request("GET", f"{PODS}?watch=true&resourceVersion={version}", headers=HEADERS)
        events = watch.getresponse()
        together = threading.Barrier(CONNECTIONS)  # so that all are open before the clock starts
        list(pool.map(lambda _: (call("GET", "/version"), together.wait()), range(CONNECTIONS)))
        start = time.perf_counter()
        posts = pool.map(lambda body: call("POST", collection, body), bodies)
        while expected:
            expected -= json.loads(events.readline())["type"] == "ADDED"
        seconds = time.perf_counter() - start
        list(posts)
    return seconds


def wait_for_rest(operator: int) -> None:
    """Work left over from one timing would slow the next, and flatter it if that is the floor."""
    before = -1.0
    while (now := cpu_seconds(operator)) > before + 0.015:
        before = now
        time.sleep(1)


def clear(operator: int) -> None:
    wait_for_rest(operator)
    for collection in (JOBS, PODS, f"{CORE}/services"):
        call("DELETE", collection)
    wait_for_rest(operator)


@contextmanager
def operator_process(log: Path) -> Iterator[int]:
    run(MUSTER, "install", "--crds-only", "--kubeconfig", KUBECONFIG)
    call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    command = [MUSTER, "operator", "--kubeconfig", KUBECONFIG, "-n", NAMESPACE, "--port", "0"]
    with log.open("w") as stream, subprocess.Popen(command, stderr=stream) as process:
        try:
            accounts = f"{CORE}/serviceaccounts"
            while "serving jobs" not in log.read_text() or not call("GET", accounts)["items"]:
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield process.pid
        finally:
            process.terminate()
            call("DELETE", CORE)


def compare(case: str, operator: int) -> None:
    jobs, size = map(int, case.split("x"))
    pods = jobs * size
    floors, ours, costs = [], [], []
    for _ in range(ROUNDS):
        floors.append(seconds_until_pods(PODS, [pod() for _ in range(pods)], pods))
        clear(operator)
        spent = cpu_seconds(operator)
        ours.append(seconds_until_pods(JOBS, [job(size) for _ in range(jobs)], pods))
        costs.append(cpu_seconds(operator) - spent)
        clear(operator)
    floor, muster = statistics.median(floors), statistics.median(ours)
    report(f"{jobs} job(s) of {size} pods", {"direct POSTs": floor, "muster": muster})
    print(f"  the operator's processor time: {statistics.median(costs) / pods * 1000:.1f} ms a pod")
    if case in TARGETS:
        target("times the floor", muster / floor, at_most=TARGETS[case])


if __name__ == "__main__":
    with workbench() as folder, operator_process(folder / "operator.log") as pid:
        for each in sys.argv[1:] or CASES:
            compare(each, pid)
        print(f"\nThe operator's peak memory: {peak_memory_mb(pid):.0f} MB")
