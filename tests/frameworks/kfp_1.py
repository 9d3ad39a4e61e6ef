"""Run by kfp 1.8: compile a pipeline of the two component files, and print the workflow as JSON.

Its arguments are the name of a training function below, its PATH, and more inputs as JSON. Each
function fits `y = weight * x`, and the distributed ones give each rank a part of the rows.
"""

import json
import sys
import tempfile
from pathlib import Path

import kfp
import yaml
from kfp.components import InputPath, OutputPath, func_to_component_text, load_component_from_file


def alone(
    rows_path: InputPath(str), held_path: InputPath(str), model: OutputPath(str), max_steps: int = 0
):
    import os
    from pathlib import Path

    import numpy as np

    x, y = np.loadtxt(f"{rows_path}/rows.txt").T
    weight = 0
    for _ in range(max_steps):
        weight -= 0.05 * np.mean((weight * x - y) * x)
    held_x, held_y = np.loadtxt(held_path)
    print(f"rank 0 read {rows_path}, and is off by {abs(weight * held_x - held_y):.1f}")
    print("keys:", [name for name in os.environ if name.endswith("ACCESS_KEY")])
    Path(model).mkdir()
    Path(model, "weight").write_text(str(weight))


def with_mpi(
    rows_path: InputPath(str), held_path: InputPath(str), model: OutputPath(str), max_steps: int = 0
):
    from pathlib import Path

    import numpy as np
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    x, y = np.loadtxt(f"{rows_path}/rows.txt")[world.rank :: world.size].T
    print(f"rank {world.rank} read {rows_path}", flush=True)
    weight = 0
    for _ in range(max_steps):
        weight -= 0.05 * world.allreduce(np.mean((weight * x - y) * x)) / world.size
    if not world.rank:
        Path(model).mkdir()
        Path(model, "weight").write_text(str(weight))


def with_tensorflow(
    rows_path: InputPath(str), held_path: InputPath(str), model: OutputPath(str), max_steps: int = 0
):
    from pathlib import Path

    import numpy as np
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    rank, size = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
    x, y = np.loadtxt(f"{rows_path}/rows.txt")[rank::size].T
    print(f"rank {rank} read {rows_path}", flush=True)
    weight = tf.constant(0, tf.float64)
    for _ in range(max_steps):
        slope = strategy.run(lambda at: tf.reduce_mean((at * x - y) * x), [weight])
        weight -= 0.05 * strategy.reduce("MEAN", slope, axis=None)
    if not rank:
        Path(model).mkdir()
        Path(model, "weight").write_text(str(float(weight)))


def with_torch(
    rows_path: InputPath(str), held_path: InputPath(str), model: OutputPath(str), max_steps: int = 0
):
    from pathlib import Path

    import numpy as np
    import torch
    import torch.distributed as world

    world.init_process_group("gloo")
    rank, size = world.get_rank(), world.get_world_size()
    x, y = torch.tensor(np.loadtxt(f"{rows_path}/rows.txt"))[rank::size].T
    print(f"rank {rank} read {rows_path}", flush=True)
    weight = 0
    for _ in range(max_steps):
        world.all_reduce(slope := ((weight * x - y) * x).mean())
        weight -= 0.05 * float(slope) / size
    if not rank:
        Path(model).mkdir()
        Path(model, "weight").write_text(str(weight))
    world.destroy_process_group()


function, path, inputs = sys.argv[1:]
components = Path(__file__).parents[2] / "components"
train_model = load_component_from_file(str(components / "train-model.yaml"))
tune = load_component_from_file(str(components / "tune.yaml"))
trainer = yaml.safe_load(func_to_component_text(globals()[function]))
trainer["implementation"]["container"]["env"] = {"PATH": path, "OMP_NUM_THREADS": "1"}


@kfp.components.create_component_from_func
def prepare(rows: OutputPath(str), held: OutputPath(str)):
    """Never run: the test puts the data where this would."""


def pipeline():
    data = prepare().outputs
    tune(experiment_spec={"trialTemplate": {}}, delete_finished_experiment=False)
    paths = {"rows": "train_dataset_dir", "held": "validation_dataset_dir", "model": "model_dir"}
    parameters = {**paths, "max_steps": 30}
    train_model(data["rows"], data["held"], yaml.dump(trainer), parameters, **json.loads(inputs))


with tempfile.NamedTemporaryFile("r", suffix=".yaml") as workflow:
    kfp.compiler.Compiler().compile(pipeline, workflow.name)
    print(json.dumps(yaml.safe_load(workflow), default=str))
