"""From MatConvNet's imagenet-vgg-verydeep-19.mat to the feature maps of an image.

    python vgg19_features.py imagenet-vgg-verydeep-19.mat photo.jpg features.npz

The maps are those that style transfer uses, at the image's own size.
"""

import sys
from pathlib import Path

import numpy as np

import binweights as bw
from binweights.images import load_image

LAYERS = ["relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu4_2", "relu5_1"]


def main(mat: str, photo: str, out: str) -> None:
    converted = Path(out).with_name("vgg19.bin")
    print(bw.convert(mat, converted))
    model = bw.Model(converted)
    x = model.preprocess(load_image(photo)[None])  # RGB from 0 to 255, less the stored mean.
    features = dict(zip(LAYERS, model.run(x, LAYERS), strict=True))
    for name, maps in features.items():
        print(name, maps.shape)
    np.savez(out, **features)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
