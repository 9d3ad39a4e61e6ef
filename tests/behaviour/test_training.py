"""Real training with PyTorch."""

import os
import re

from tests.support.frameworks import example
from tests.support.needs import REPOSITORY, need
from tests.support.ranks import lines, saved

GRADIENTS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
weight = torch.nn.Linear(1, 1, bias=False)
model = torch.nn.parallel.DistributedDataParallel(weight)
model(torch.tensor([[2.0, 8.0][dist.get_rank()]])).backward()
print("gradient", weight.weight.grad.item())
dist.destroy_process_group()
"""


def from_the_repository(muster, job, **pod_spec):
    """The arguments that run an example, whose script is named from the repository's root."""
    need(muster.is_local or os.getenv("MUSTER_TEST_LAB"), "nodes that see this machine's files")
    for role in job.roles.values():
        role.template["spec"] |= pod_spec
    where = ["--code", REPOSITORY] if muster.is_local else ["--image", muster.image]
    return ["run", muster.write(job.obj), *where]


def test_gradients_cross_ranks(muster):
    """Each rank's own gradient is its input, 2 or 8. Only an exchange gives both the mean."""
    ran = muster("run", saved(muster, "", container={"command": ["python", "-c", GRADIENTS]}))
    reports = [line for line in lines(ran) if "| gradient" in line]
    assert reports == ["worker-0 | gradient 5.0", "worker-1 | gradient 5.0"]


def test_the_example_learns_all_digits_with_each_rank_on_its_own_node(muster):
    same_job = {"matchLabels": {"training.kubeflow.org/job-name": "digits"}}
    rule = {"labelSelector": same_job, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    ran = muster(*from_the_repository(muster, example("pytorch/job.yaml"), affinity=apart))
    first, second = re.findall(r"accuracy=([\d.]+)", ran.stdout)
    assert float(first) == float(second) > 0.9


def test_a_job_stopped_midway_saves_a_checkpoint_and_finishes_from_it(muster, tmp_path):
    job = example("checkpoint/job.yaml")
    for role in job.roles:
        job.container_of(role)["args"] = [
            *("--checkpoints", "/checkpoints", "--steps", "100000000"),
            *("--until-file", "/checkpoints/enough"),
        ]
    folder = tmp_path / "checkpoints"
    folder.mkdir()
    volume = {"name": "checkpoints", "hostPath": {"path": str(folder)}}
    running = muster.start(*from_the_repository(muster, job, volumes=[volume]))
    running.until_it_says("step=300 ")
    assert not (folder / "checkpoint.pt").exists()
    muster("suspend", "checkpoint")
    assert (folder / "checkpoint.pt").exists()

    muster("resume", "checkpoint")
    running.until_it_says("resuming from step", times=2)
    saved_at = int(re.search(r"saved a checkpoint at step (\d+)", running.stdout)[1])
    running.until_it_says(f"step={saved_at // 100 + 1}00 ")
    (folder / "enough").touch()
    output = running.finish().stdout
    assert re.findall(r"resuming from step (\d+)", output) == [str(saved_at)] * 2
    assert output.count("finished at step") == 2
    assert output.count("master-0 | step=100 ") == 1
