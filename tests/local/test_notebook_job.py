"""A job as a notebook user writes it: a script on a shared claim, no command, and a GPU."""

from pathlib import Path

import pytest

from tests.support.manifests import pytorch_job
from tests.support.needs import outside_material
from tests.support.ranks import lines

ARGUMENTS = ["--epochs", "3", "--seed", "7", "--log-interval", "60"]


def as_published(muster):
    return outside_material("stories/notebook-job.yaml")


def built_alike(muster):
    container = {
        "command": None,
        "args": ["python", "./shared/pipeline/mnist.py", *ARGUMENTS],
        "resources": {"limits": {"nvidia.com/gpu": "1"}},
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    volume = {"name": "shared", "persistentVolumeClaim": {"claimName": "team-files"}}
    return muster.write(pytorch_job(container=container, pod={"volumes": [volume]}))


@pytest.mark.parametrize("manifest", [built_alike, as_published])
def test_it_runs_unchanged(either_way, tmp_path, manifest):
    script = tmp_path / "team/pipeline/mnist.py"
    script.parent.mkdir(parents=True)
    script.write_text("import os, sys; print(os.environ['RANK'], sys.argv[1:])")
    existed = Path("/shared").exists()
    flags = ["--mount", f"team-files={tmp_path / 'team'}"]
    ran = either_way("run", manifest(either_way), *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert lines(ran) == [f"master-0 | 0 {ARGUMENTS}", f"worker-0 | 1 {ARGUMENTS}"]
    assert ran.stderr.count("GPU") == 1
    assert Path("/shared").exists() == existed


def test_arguments_with_no_program_need_an_entrypoint(local):
    path = local.write(pytorch_job(workers=0, container={"command": None, "args": ["--lr", "1"]}))
    assert "--entrypoint" in local("run", path, code=2).stderr
    ran = local("run", path, "--entrypoint", "echo 'train  er'")
    assert ran.stdout == "master-0 | train  er --lr 1\n"
