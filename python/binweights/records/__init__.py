"""TFRecord files, without TensorFlow. See docs/records.md."""

from .reading import Sequence, batches, read, read_raw
from .writing import write

__all__ = ["Sequence", "batches", "read", "read_raw", "write"]
