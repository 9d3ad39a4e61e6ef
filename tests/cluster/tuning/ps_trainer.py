"""A trial: the worker trains a classifier whose weights live on the parameter server."""

import argparse

import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--batch_size", type=int)
parser.add_argument("--learning_rate", type=float)
options = parser.parse_args()

cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if cluster.task_type == "ps":
    tf.distribute.Server(cluster.cluster_spec(), job_name="ps", task_index=0).join()
tf.config.experimental_connect_to_cluster(cluster.cluster_spec(), job_name="worker")

random = np.random.default_rng(0)
labels = random.integers(10, size=4000)
points = (random.normal(size=(10, 20))[labels] + random.normal(size=(4000, 20))).astype("float32")
with tf.device("/job:ps/task:0"):
    weights = tf.Variable(tf.zeros((20, 10)))
for batch in random.integers(4000, size=(20, options.batch_size)):
    with tf.GradientTape() as tape:
        logits = tf.matmul(points[batch], weights)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[batch], logits))
    weights.assign_sub(options.learning_rate * tape.gradient(loss, weights))

assert "/job:ps/" in weights.device, "the worker trained alone"
print(f"accuracy = {np.mean((points @ weights.numpy()).argmax(axis=1) == labels):+.4e}", flush=True)
