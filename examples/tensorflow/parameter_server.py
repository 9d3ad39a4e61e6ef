"""Classify points with ParameterServerStrategy.

The chief only coordinates: the weights live on the parameter servers, and the workers take the
steps. Those two roles serve the chief until they are stopped.
"""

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


def make_batches(_context: tf.distribute.InputContext) -> tf.data.Dataset:
    dataset = tf.data.Dataset.from_tensor_slices(make_points(4000, np.arange(CLASSES), seed=2))
    return dataset.shuffle(4000).repeat().batch(BATCH_SIZE)


def serve(cluster: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    server = tf.distribute.Server(
        cluster.cluster_spec(), job_name=cluster.task_type, task_index=cluster.task_id
    )
    print(f"{cluster.task_type} {cluster.task_id} is serving", flush=True)
    server.join()


def coordinate(cluster: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    strategy = tf.distribute.ParameterServerStrategy(cluster)
    with strategy.scope():
        model = keras.Sequential([keras.Input([FEATURES]), keras.layers.Dense(CLASSES)])
        model.compile(
            optimizer=keras.optimizers.SGD(0.2),
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )
    batches = keras.utils.experimental.DatasetCreator(make_batches)
    model.fit(batches, epochs=3, steps_per_epoch=50, verbose=2)

    points, labels = make_points(1000, np.arange(CLASSES), seed=1)
    accuracy = np.mean(model(points).numpy().argmax(axis=1) == labels)
    print(f"accuracy={accuracy:.4f} with weights on {model.weights[0].device}", flush=True)
    assert all("/job:ps/" in weights.device for weights in model.weights), "the chief trained alone"
    assert accuracy > 0.9, "the workers' steps did not reach the parameter servers"


def main() -> None:
    cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()  # Reads TF_CONFIG.
    if cluster.task_type in ("ps", "worker"):
        serve(cluster)
    else:
        coordinate(cluster)


if __name__ == "__main__":
    main()
