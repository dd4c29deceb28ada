"""Runs both networks on the same random images: compare.py CHECKPOINT_DIR CKPT."""

import sys

import ms_lenet
import numpy as np
import tf_lenet

import binweights as bw

if __name__ == "__main__":
    folder, ckpt = sys.argv[1:]
    images = np.random.default_rng(0).random((8, 32, 32, 1), np.float32)
    expected = tf_lenet.predict(folder, images)
    found = ms_lenet.predict(ckpt, images.transpose(0, 3, 1, 2))
    error = bw.mean_relative_error(expected, found)
    print(f"mean relative error: {error:.1e}")
    sys.exit(0 if error < 1e-4 else 1)  # NaN is not below anything.
