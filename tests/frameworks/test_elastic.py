import json
import os
import re
import signal

import pytest

from tests.support.frameworks import example, in_environment
from tests.support.needs import REPOSITORY
from tests.support.waiting import wait_until


def elastic_job(folder):
    """The example, training until `folder/stop` exists."""
    job = example("elastic/job.yaml")
    container = job.container_of("Worker")
    record_pid = 'echo $$$$ > "/checkpoints/$HOSTNAME.pid"; exec "$@"'
    container["command"] = ["sh", "-c", record_pid, "sh", *container["command"]]
    container["args"] += ["--steps", "100000000", "--until-file", "/checkpoints/stop"]
    volume = {"name": "checkpoints", "hostPath": {"path": str(folder)}}
    job.roles["Worker"].template["spec"]["volumes"] = [volume]
    return job.obj


@pytest.mark.slow_on("k8s")
def test_training_goes_on_as_workers_join_leave_and_die(muster, request):
    folder = muster.directory
    manifest = muster.write(elastic_job(folder))
    run = muster.start("run", manifest, *in_environment(muster), "--rm", cwd=REPOSITORY)

    def trains_anew(workers, since):
        begins_and_steps = re.compile(rf"rank 1 of {workers}.*world={workers}", re.DOTALL)

        def has_stepped():
            assert run.process.poll() is None, run.stdout[-5000:] + run.stderr
            return begins_and_steps.search(run.stdout, since)

        return wait_until(has_stepped, timeout=240, what=f"{workers} workers to train").end()

    seen = trains_anew(2, since=0)
    for workers in (3, 2):
        muster("scale", "elastic", workers)
        seen = trains_anew(workers, since=seen)
    if muster.is_local:
        os.kill(int((folder / "elastic-worker-1.pid").read_text()), signal.SIGKILL)
    else:
        pod = ("pod", "elastic-worker-1", "--namespace", muster.namespace)
        request.getfixturevalue("cluster").kubectl("delete", *pod, "--grace-period=1")
    trains_anew(2, since=seen)
    assert "trains with 2 to 3 workers" in muster("scale", "elastic", 4, code=2).stderr
    (folder / "stop").touch()

    output = run.finish().stdout
    resumed_at = [int(step) for step in re.findall(r"worker-0.*resuming from step (\d+)", output)]
    assert len(set(resumed_at)) >= 3
    assert resumed_at == sorted(resumed_at)
    assert "accuracy=" in output


def test_the_autoscaler_and_kubectl_scale_the_job(k8s, cluster, namespace):
    job = example("elastic/job.yaml")
    target = {"type": "Utilization", "averageUtilization": 80}
    metrics = [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]
    job.spec["elasticPolicy"]["metrics"] = metrics
    idle = {"name": "pytorch", "image": cluster.image, "command": ["sleep", "600"]}
    job.roles["Worker"].template["spec"] = {
        "containers": [idle],
        "terminationGracePeriodSeconds": 0,
    }
    k8s("run", k8s.write(job.obj), "--workers", 4, "--detach", "--no-check")

    def wait_for_workers(count):
        def settled():
            path = f"/apis/kubeflow.org/v1/namespaces/{namespace}/pytorchjobs/elastic/scale"
            scale = json.loads(cluster.kubectl("get", "--raw", path))
            pods = cluster.get("pods", namespace=namespace)
            return scale["spec"]["replicas"] == scale["status"]["replicas"] == len(pods) == count

        wait_until(settled, what=f"{count} workers")

    # The lab has no metrics, but the real autoscaler brings a job within its bounds without them.
    wait_for_workers(3)
    assert cluster.get("hpa", "elastic", namespace)["spec"]["metrics"] == metrics
    cluster.kubectl("scale", "pytorchjob/elastic", "--replicas=2", "--namespace", namespace)
    wait_for_workers(2)
    k8s("suspend", "elastic")
    wait_until(lambda: not cluster.get("hpa", "elastic", namespace), what="the autoscaler to go")
