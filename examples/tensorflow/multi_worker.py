"""Classify points with MultiWorkerMirroredStrategy, each worker seeing only some of the classes."""

import numpy as np
import tensorflow as tf
import tf_keras as keras  # Keras 3 cannot `fit` under this strategy.

CLASSES, FEATURES = 10, 20
BATCH_SIZE = 64


def make_points(count: int, classes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw noisy points around the centres of `classes`, which are the same in every process."""
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count)
    points = centres[labels] + random.normal(size=(count, FEATURES))
    return points.astype(np.float32), labels


def my_batches(context: tf.distribute.InputContext) -> tf.data.Dataset:
    rank, world_size = context.input_pipeline_id, context.num_input_pipelines
    classes = np.arange(rank % CLASSES, CLASSES, world_size)
    print(f"worker {rank} of {world_size} sees only {classes.tolist()}", flush=True)
    points, labels = make_points(2000, classes, seed=rank + 2)
    return tf.data.Dataset.from_tensor_slices((points, labels)).repeat().batch(BATCH_SIZE)


def main() -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Reads TF_CONFIG.
    with strategy.scope():
        model = keras.Sequential([keras.Input([FEATURES]), keras.layers.Dense(CLASSES)])
        model.compile(
            optimizer=keras.optimizers.SGD(0.2),
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )
    batches = strategy.distribute_datasets_from_function(my_batches)
    model.fit(batches, epochs=3, steps_per_epoch=50, verbose=2)

    points, labels = make_points(1000, np.arange(CLASSES), seed=1)
    accuracy = np.mean(model(points).numpy().argmax(axis=1) == labels)
    print(f"accuracy={accuracy:.4f}", flush=True)
    assert accuracy > 0.9, "this worker did not learn the other workers' classes"


if __name__ == "__main__":
    main()
