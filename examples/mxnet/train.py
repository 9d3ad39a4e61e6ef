"""Classify points through a parameter server, each worker seeing only some of the classes.

The scheduler and the server run this file too, but never get past `import mxnet`: it reads
DMLC_ROLE, serves until the workers are done, and exits.
"""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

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
    store = mx.kv.create("dist_sync")
    rank, world_size = store.rank, store.num_workers
    classes = np.arange(rank % CLASSES, CLASSES, world_size)
    print(f"worker {rank} of {world_size} sees only {classes.tolist()}", flush=True)

    model = gluon.nn.Dense(CLASSES, in_units=FEATURES)
    model.initialize()
    trainer = gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 0.2}, kvstore=store)
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    points, labels = make_points(STEPS * BATCH_SIZE, classes, seed=rank + 2)
    for batch in np.split(np.arange(len(labels)), STEPS):
        with autograd.record():
            loss = cross_entropy(model(mx.nd.array(points[batch])), mx.nd.array(labels[batch]))
        loss.backward()
        trainer.step(BATCH_SIZE * world_size)  # The server sums the workers' gradients.

    points, labels = make_points(1000, np.arange(CLASSES), seed=1)
    accuracy = np.mean(model(mx.nd.array(points)).asnumpy().argmax(axis=1) == labels)
    print(f"accuracy={accuracy:.4f}", flush=True)
    assert accuracy > 0.9, "this worker did not learn the other workers' classes"


if __name__ == "__main__":
    main()
