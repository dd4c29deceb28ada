"""LeNet-5 in TensorFlow 1 style. As a script, it saves random weights in checkpoint_dir."""

import numpy as np
import tensorflow.compat.v1 as tf


def variable(name: str, *shape: int) -> tf.Variable:
    return tf.get_variable(name, shape, initializer=tf.random_normal_initializer(stddev=0.1))


def lenet(x: tf.Tensor) -> tf.Tensor:
    """From images of shape (batch, 32, 32, 1) to ten scores each."""
    for layer, shape in {"conv1": (5, 5, 1, 6), "conv2": (5, 5, 6, 16)}.items():
        x = tf.nn.relu(tf.nn.conv2d(x, variable(f"{layer}/weight", *shape), 1, "VALID"))
        x = tf.nn.max_pool2d(x, 2, 2, "VALID")
    x = tf.reshape(x, (-1, 5 * 5 * 16))
    for layer, units in {"fc1": 120, "fc2": 84, "fc3": 10}.items():
        kernel = variable(f"{layer}/dense/kernel", x.shape[1], units)
        x = x @ kernel + variable(f"{layer}/dense/bias", units)
        x = x if layer == "fc3" else tf.nn.relu(x)
    return x


def predict(folder: str, images: np.ndarray) -> np.ndarray:
    with tf.Graph().as_default(), tf.Session() as session:
        scores = lenet(tf.constant(images))
        tf.train.Saver().restore(session, tf.train.latest_checkpoint(folder))
        return session.run(scores)


if __name__ == "__main__":
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        lenet(tf.zeros((1, 32, 32, 1)))
        session.run(tf.global_variables_initializer())
        tf.train.Saver(save_relative_paths=True).save(session, "checkpoint_dir/lenet")
