"""Classify points with Horovod and PyTorch, each rank seeing only some of the classes."""

import sys

import horovod.torch as hvd
import numpy as np
import torch

CLASSES, FEATURES = 10, 20
STEPS = 100
BATCH_SIZE = 64


def make_points(count: int, classes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw noisy points around the centres of `classes`, which are the same in every process."""
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count)
    points = centres[labels] + random.normal(size=(count, FEATURES))
    return points.astype(np.float32), labels


def main() -> None:
    # The ranks share one log, so write whole lines.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    hvd.init()
    rank, world_size = hvd.rank(), hvd.size()
    classes = np.arange(rank % CLASSES, CLASSES, world_size)
    print(f"rank {rank} of {world_size} sees only {classes.tolist()}")

    model = torch.nn.Linear(FEATURES, CLASSES)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.2), named_parameters=model.named_parameters()
    )

    points, labels = map(torch.from_numpy, make_points(STEPS * BATCH_SIZE, classes, seed=rank + 2))
    for batch in torch.arange(len(labels)).split(BATCH_SIZE):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(points[batch]), labels[batch]).backward()
        optimizer.step()  # Waits for the gradients of all ranks to be averaged.

    points, labels = map(torch.from_numpy, make_points(1000, np.arange(CLASSES), seed=1))
    accuracy = (model(points).argmax(dim=1) == labels).float().mean().item()
    print(f"rank {rank}: accuracy={accuracy:.4f}")
    assert accuracy > 0.9, "this rank did not learn the other ranks' classes"


if __name__ == "__main__":
    main()
