"""A function that exists only in a Jupyter kernel."""

import json
import os
import sys
import sysconfig

import pytest

from tests.support.notebooks import running_kernel
from tests.support.trees import plant

HELPER = """
import os, pathlib
import muster as api

def shard(rank):
    text = pathlib.Path(os.environ["MUSTER_INPUT_DATA"], f"{rank}.csv").read_text()
    return [float(number) for number in text.split(",")]
"""
TRAIN = """
def train(steps):
    import importlib.util, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    x, y = torch.tensor(shard(dist.get_rank())).view(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(x) - y).square().sum().backward()
        optimizer.step()
    if dist.get_rank() == 0:
        torch.save(model.module.state_dict(), os.environ["MUSTER_OUTPUT_MODEL"] + "/weights.pt")
    dist.destroy_process_group()
    return {"has_muster": bool(importlib.util.find_spec("muster")), "weight": model.module.weight}
"""


@pytest.fixture
def cell(muster):
    """Run a cell, and return what it printed."""
    with running_kernel(muster) as kernel:
        yield kernel.run


@pytest.fixture
def python_without_muster(request, muster):
    """The options for an image whose Python has torch, and neither muster nor cloudpickle."""
    if muster.is_local:
        return {}
    volumes = request.getfixturevalue("volumes")
    claim = volumes.claim("site")
    for package in os.scandir(sysconfig.get_path("purelib")):
        if not any(word in package.name for word in ("muster", "cloudpickle")):
            (claim / package.name).symlink_to(package.path)
    variables = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "PYTHONPATH": "/site"}
    return {
        "image": muster.image,
        "storage_class": volumes.storage_class,
        "volumes": {"/site": "site"},
        "env": variables,
    }


@pytest.mark.slow_on("local")
def test_it_trains_on_two_workers_and_the_model_comes_back(muster, cell, python_without_muster):
    # Alone, the ranks would learn 1 and 5.
    plant(muster.directory / "data", {"0.csv": "1,1", "1.csv": "1,5"})
    cell(HELPER)
    cell(TRAIN)
    cell(f"""job = api.Client().submit(
        train, args={{"steps": 50}}, workers=2, inputs={{"data": "data"}},
        outputs={{"model": "model"}}, **{python_without_muster!r}
    )""")
    result = json.loads(cell("import json; print(json.dumps(job.result()))"))
    assert result == {"has_muster": muster.is_local, "weight": [[pytest.approx(3)]]}
    weight = cell("import torch; print(torch.load('model/weights.pt')['weight'].item())")
    assert float(weight) == pytest.approx(3)
