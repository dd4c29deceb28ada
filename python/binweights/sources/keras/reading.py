"""Reads a Keras HDF5 file whose datasets are already listed in the source."""

from collections.abc import Sequence

from ..hdf5_file import Root
from ..source import Source, SourceOptions
from .attributes import Groups
from .config import version_of
from .describe import choose_config, describe
from .legacy import LegacyFile
from .named import attach_groups, loose_weights, unconfigured
from .nodes import Dialect, Node
from .numbered import NumberedFile


def read_legacy(source: Source, root: Root, prefix: str, options: SourceOptions) -> None:
    file = LegacyFile(source, root, prefix)
    config = choose_config(source, file.config, options)
    dialect, strays = file.dialect, []
    if config:
        model = config.model
        strays = attach_groups(model, file.groups, dialect)
    else:
        model = Node("model", children=[unconfigured(*group, dialect) for group in file.groups])
    model.weights = loose_weights(model.name, file.own, dialect)
    describe(source, model, dialect, config, strays, file.rest())


def read_numbered(
    source: Source,
    files: Sequence[Groups],
    options: SourceOptions,
    own_config: bytes | None = None,
    version: tuple[int, int] | None = None,
) -> None:
    file = NumberedFile(files, source.tensors)
    config = choose_config(source, own_config, options)
    dialect = Dialect(max(version or (version_of(config.model) if config else (3, 0)), (2, 12)))
    if config:
        describe(
            source, config.model, dialect, config, file.attach(config.model, dialect), file.rest
        )
    else:
        describe(source, file.unconfigured(dialect), dialect, None, (), file.rest)
