"""Finds the file that a folder or a prefix stands for."""

import os

from . import tf_locate
from .source import Source, SourceOptions


def locate(source: Source, options: SourceOptions) -> tuple[str, str | None]:
    """The file to open for `source.path`, and its reader if the folder around it tells that."""
    config = os.path.join(source.path, "config.json")
    if os.path.exists(config) and os.path.exists(os.path.join(source.path, "model.weights.h5")):
        return config, "keras_archive"
    return tf_locate.resolve(source), None
