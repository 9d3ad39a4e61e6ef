"""Katib's own Python clients against muster's operator."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.frameworks import environment_folder
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("operator"), pytest.mark.timeout(600)]
HERE = Path(__file__).parent


def drive(cluster, version, script, *arguments):
    command = [environment_folder(f"katib-{version}") / "bin/python", HERE / script, *arguments]
    environment = {**os.environ, "KUBECONFIG": cluster.kubeconfig}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("version", [pytest.param("0.13", marks=pytest.mark.slow), "0.19"])
def test_a_client_tunes_a_worker_and_a_parameter_server(cluster, namespace, version):
    text = (HERE / "experiment.yaml").read_text().replace("IMAGE", cluster.image)
    text = text.replace("PYTHON", str(environment_folder("tensorflow") / "bin/python"))
    manifest = yaml.safe_load(text.replace("TRAINER", str(HERE / "ps_trainer.py")))
    script = f"katib_{version.replace('.', '_')}.py"
    best = json.loads(drive(cluster, version, script, namespace, json.dumps(manifest)))
    assert best["parameters"]["batch_size"] in ("32", "48", "64")
    assert 0.001 <= float(best["parameters"]["learning_rate"]) <= 0.005
    assert float(best["accuracy"]) > 0.8
    everything = ("get", "experiments,trials,tfjobs,pods", "--namespace", namespace, "-o", "name")
    wait_until(lambda: not cluster.kubectl(*everything), what="all that it owned to be deleted")


def test_a_function_is_tuned_with_values_that_a_shell_would_expand(cluster, namespace):
    assert drive(cluster, "0.19", "katib_tune.py", namespace, cluster.image) == "20"
