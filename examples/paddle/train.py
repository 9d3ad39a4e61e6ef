"""Classify points with Paddle's DataParallel, each rank seeing only some of the classes."""

import numpy as np
import paddle
import paddle.distributed as dist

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
    dist.init_parallel_env()  # Reads what paddle.distributed.launch has set.
    rank, world_size = dist.get_rank(), dist.get_world_size()
    classes = np.arange(rank % CLASSES, CLASSES, world_size)
    print(f"rank {rank} of {world_size} sees only {classes.tolist()}")

    network = paddle.nn.Linear(FEATURES, CLASSES)
    model = paddle.DataParallel(network)
    optimizer = paddle.optimizer.SGD(learning_rate=0.2, parameters=model.parameters())

    points, labels = make_points(STEPS * BATCH_SIZE, classes, seed=rank + 2)
    for batch in np.split(np.arange(len(labels)), STEPS):
        logits = model(paddle.to_tensor(points[batch]))
        loss = paddle.nn.functional.cross_entropy(logits, paddle.to_tensor(labels[batch]))
        optimizer.clear_grad()
        loss.backward()  # Averages the gradients of all ranks.
        optimizer.step()

    points, labels = make_points(1000, np.arange(CLASSES), seed=1)
    accuracy = np.mean(network(paddle.to_tensor(points)).numpy().argmax(axis=1) == labels)
    print(f"accuracy={accuracy:.4f}")
    assert accuracy > 0.9, "this rank did not learn the other ranks' classes"


if __name__ == "__main__":
    main()
