"""Classify points with NumPy and one all-reduce a step, each rank seeing only some classes."""

import sys

import numpy as np
from mpi4py import MPI

CLASSES, FEATURES = 10, 20
STEPS = 100
LEARNING_RATE = 0.5


def make_points(count: int, classes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw noisy points around the centres of `classes`, which are the same in every process."""
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count)
    points = centres[labels] + random.normal(size=(count, FEATURES))
    return points.astype(np.float32), labels


def cross_entropy_gradient(
    weights: np.ndarray, points: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    logits = points @ weights
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]
    return points.T @ errors / len(labels)


def main() -> None:
    # The ranks share one log, so write whole lines.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    world = MPI.COMM_WORLD
    classes = np.arange(world.rank % CLASSES, CLASSES, world.size)
    host = MPI.Get_processor_name()
    print(f"rank {world.rank} of {world.size} on {host} sees only {classes.tolist()}")

    points, labels = make_points(2000, classes, seed=world.rank + 2)
    weights = np.zeros((FEATURES, CLASSES))
    for _ in range(STEPS):
        gradient = cross_entropy_gradient(weights, points, labels)
        world.Allreduce(MPI.IN_PLACE, gradient, op=MPI.SUM)
        weights -= LEARNING_RATE * gradient / world.size

    points, labels = make_points(1000, np.arange(CLASSES), seed=1)
    accuracy = np.mean((points @ weights).argmax(axis=1) == labels)
    print(f"rank {world.rank}: accuracy={accuracy:.4f}")
    assert accuracy > 0.9, "this rank did not learn the other ranks' classes"


if __name__ == "__main__":
    main()
