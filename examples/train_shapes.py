"""Trains shapes.h5, a small network that names the shape in a noisy 16 x 16 grey image.

Also writes ring.png, an image to try it on. Needs TensorFlow and Pillow.
The images are drawn here, so there is nothing to download.
"""

from pathlib import Path

import numpy as np

LABELS = ["cross", "disc", "ring", "square"]


def draw(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (count, 16, 16, 1) with values from 0 to 255, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(LABELS), size=count)
    centres = rng.uniform(6, 9, (count, 2, 1, 1))
    radius = rng.uniform(3.5, 6, (count, 1, 1))
    y, x = np.abs(np.mgrid[:16, :16] - centres).swapaxes(0, 1)
    square, distance = np.maximum(y, x) < radius, np.hypot(y, x)
    disc = distance < radius
    shapes = [square & (np.minimum(y, x) < 1), disc, disc & (distance > radius - 1.5), square]
    images = np.choose(labels[:, None, None], shapes) * 160 + rng.normal(48, 24, square.shape)
    return images.clip(0, 255).astype(np.uint8)[..., None], labels


def main() -> None:
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((16, 16, 1), name="image"),
            layers.Rescaling(1 / 255, name="rescale"),
            layers.Conv2D(8, 3, padding="same", activation="relu", name="conv1"),
            layers.MaxPooling2D(name="pool1"),
            layers.Conv2D(16, 3, padding="same", activation="relu", name="conv2"),
            layers.MaxPooling2D(name="pool2"),
            layers.Flatten(name="flatten"),
            layers.Dense(32, activation="relu", name="fc1"),
            layers.Dense(len(LABELS), activation="softmax", name="fc2"),
        ],
        name="shapes",
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(*draw(6000, 0), validation_data=draw(1000, 1), epochs=6, verbose=2)
    model.save(Path(__file__).with_name("shapes.h5"))
    images, labels = draw(20, 2)
    ring = images[labels == LABELS.index("ring")][0]
    keras.utils.save_img(Path(__file__).with_name("ring.png"), ring, scale=False)


if __name__ == "__main__":
    main()
