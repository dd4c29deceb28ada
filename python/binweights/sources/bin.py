"""Our own .bin."""

from .. import _core
from ..engine import Engine
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import stored
from .source import Source, SourceOptions


def read(source: Source, file: File, options: SourceOptions) -> None:
    if not _core.MAGIC.startswith(file.head(len(_core.MAGIC))):
        raise SourceError(
            f"{file.path}: this is not a binweights .bin. "
            "Convert it first, or read it with binweights.open."
        )
    try:
        with Engine(file.path).explaining([]):
            entries, tensor_count, _, source.metadata, _ = _core.read_bin(file.fd, file.size)
    except _core.FormatFailure as failure:
        if "newer" in str(failure):
            raise SourceError(f"{file.path}: {failure}. Upgrade the package.") from None
        raise damaged(file.path, str(failure)) from None
    tensors = [
        stored(name, dtype, shape, file, offset, checksum=(offset, nbytes, crc))
        for name, dtype, shape, offset, nbytes, crc, *_ in entries
    ]
    source.format = "binweights"
    source.tensors, source.attachments = tensors[:tensor_count], tensors[tensor_count:]
