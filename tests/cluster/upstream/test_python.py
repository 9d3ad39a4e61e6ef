"""A function and its data, with one namespace's rights and no operator of ours."""

import json
import sys

import pytest

from tests.support.command import Started
from tests.support.trees import harvest, plant
from tests.support.upstream import manuals_role, upstream_definitions
from tests.support.waiting import wait_until

PROGRAM = """
import json, os, pathlib, sys
import muster
from parts import shout

def train(suffix):
    rank = os.environ["RANK"]
    text = pathlib.Path(os.environ["MUSTER_INPUT_DATA"], rank).read_text()
    pathlib.Path(os.environ["MUSTER_OUTPUT_MODEL"], rank).write_text(shout(text))
    return text + suffix

job = muster.Client().submit(
    train, args={"suffix": "$(RANK)"}, name="j", workers=2, image=sys.argv[1],
    inputs={"data": "data"}, outputs={"model": "model"}, storage_class=sys.argv[2],
)
print(json.dumps(job.result()))
job.delete()
"""


@pytest.mark.disruptive
def test_a_function_takes_data_and_returns_a_model_under_kubeflows_definitions(
    cluster, namespace, user, kubeflow, volumes
):
    cluster.kubectl("replace", "-f", "-", "--namespace", namespace, stdin="".join(manuals_role()))
    files = {"main.py": PROGRAM, "parts.py": "shout = str.upper", "data/0": "a", "data/1": "b"}
    plant(user.directory, files)

    def has_trained():
        ranks = (cluster.get("pod", f"j-{role}-0", namespace) for role in ("master", "worker"))
        return all(pod["status"]["phase"] == "Succeeded" for pod in ranks)

    with upstream_definitions(cluster, "pytorchjobs-v1"):
        program = Started(
            [sys.executable, "main.py", cluster.image, volumes.storage_class],
            [user.directory.with_name(stream) for stream in ("out", "err")],
            cwd=user.directory,
            env=user.environment,
        )
        wait_until(lambda: program.process.poll() or cluster.get("pytorchjob", "j", namespace))
        assert program.process.poll() is None, program.stderr
        kubeflow.start("j")
        wait_until(has_trained, what="both ranks to end")
        kubeflow.mark("j", "Succeeded")
        assert json.loads(program.finish().stdout) == "a$(RANK)"
    assert harvest(user.directory / "model") == {"0": b"A", "1": b"B"}
    wait_until(lambda: not volumes.claims(), what="the claim to go")
