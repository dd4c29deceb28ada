"""Keras files: readable names, model order, roles, training state and the architecture.

config.py reads a config into a tree of nodes. The file's arrays are attached to those nodes, by
legacy.py and named.py or by numbered.py; without a config, recognize.py makes the nodes from the
arrays. describe.py then names the tensors, and has graph.py make the architecture.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...errors import OptionError
from ..source import Source, SourceOptions

if TYPE_CHECKING:
    from ..hdf5_file import Root

_LISTS_OF_LAYERS = ("layer_names", "layer_names0", "nb_layers")


def interpret(source: Source, root: Root, options: SourceOptions) -> None:
    """Rework the datasets listed in `source`, if Keras wrote the file."""
    if options.get("verbatim"):
        return
    from ..hdf5 import member

    for prefix in ("", "model_weights/"):
        group = member(root, prefix)
        if group is not None and any(key in group.attrs for key in _LISTS_OF_LAYERS):
            from .reading import read_legacy

            source.format = "Keras HDF5"
            read_legacy(source, root, prefix, options)
            return
    holders = (tensor.source_name.rpartition("/")[0] for tensor in source.tensors)
    if all(holder.endswith("vars") for holder in holders) and any(
        member(root, name) is not None for name in ("vars", "layers")
    ):
        from .attributes import Groups
        from .reading import read_numbered

        source.format = "Keras weights"
        read_numbered(source, [Groups(root, source.tensors)], options)
    elif options.get("config") is not None:
        raise OptionError(f"{source.path}: Keras did not write this file, so leave out --config.")
