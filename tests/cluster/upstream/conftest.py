import json

import pytest

from tests.support.command import Muster
from tests.support.manifests import pytorch_job
from tests.support.upstream import Kubeflow, manuals_role


@pytest.fixture
def user(cluster, crds, namespace, tmp_path):
    """muster as the account `user`, which has the Role in the manual and nothing else."""
    role, _ = manuals_role()
    here = ["--namespace", namespace]
    cluster.kubectl("create", "-f", "-", *here, stdin=role)
    cluster.kubectl("create", "serviceaccount", "user", *here)
    binding = ["--role=muster-user", f"--serviceaccount={namespace}:user"]
    cluster.kubectl("create", "rolebinding", "user", *binding, *here)
    muster = Muster(tmp_path, kubeconfig=cluster.kubeconfig_for(namespace, "user"))
    yield muster
    muster.close()


@pytest.fixture
def kubeflow(cluster, namespace):
    return Kubeflow(cluster, namespace)


@pytest.fixture
def job_file(cluster, tmp_path):
    """Write the manifest of job `j`, whose replicas run a shell script."""

    def write(script, **fields):
        container = {"image": cluster.image, "command": ["sh", "-c", script]}
        pod = {"terminationGracePeriodSeconds": 1}
        path = tmp_path / "job.json"
        path.write_text(json.dumps(pytorch_job(container=container, pod=pod, **fields)))
        return path

    return write
