"""TensorFlow's messages and dtype codes, as far as weights need them."""

from typing import Any

from ..errors import SourceError, damaged
from ..tensor import Shape
from .protos import messages

MESSAGES = messages(
    {
        "Version": "1 producer int32, 2 min_consumer int32",
        "BundleHeader": "1 num_shards int32, 2 endianness int32, 3 version Version",
        "Dim": "1 size int64",
        "Shape": "2 dim *Dim, 3 unknown_rank bool",
        "Extent": "1 start int64, 2 length int64",
        "Slice": "1 extent *Extent",
        "BundleEntry": "1 dtype int32, 2 shape Shape, 3 shard_id int32, 4 offset int64, "
        "5 size int64, 6 crc32c fixed32, 7 slices *Slice",
        "SavedTensor": "1 name bytes, 2 shape Shape, 3 dtype int32, 4 slices *Slice",
        "SavedMeta": "1 tensors *SavedTensor, 2 version Version",
        "Values": "5 floats *fixed32, 6 doubles *fixed64, 7 ints *int32, 9 complexes *fixed32, "
        "10 longs *int64, 11 bools *bool, 12 long_complexes *fixed64, 13 halves *int32, "
        "16 unsigned *uint32, 17 unsigned_longs *uint64",
        "Child": "1 node int32, 2 name bytes",
        "Attribute": "2 full_name bytes, 3 key bytes",
        "Slot": "1 variable int32, 2 name bytes, 3 node int32",
        "Object": "1 children *Child, 2 attributes *Attribute, 3 slots *Slot",
        "ObjectGraph": "1 nodes *Object",
        "CheckpointState": "1 model_checkpoint_path string, 2 all_model_checkpoint_paths *string, "
        "3 all_model_checkpoint_timestamps *double, 4 last_preserved_timestamp double",
    }
)

DTYPE_CODES = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
    "float8_e5m2": 24,
    "float8_e4m3fn": 25,
    "float8_e4m3fnuz": 26,
    "float8_e4m3b11fnuz": 27,
    "float8_e5m2fnuz": 28,
    "int4": 29,
    "uint4": 30,
    "int2": 31,
    "uint2": 32,
    "float4_e2m1fn": 33,
}
_QUANTIZED = {11: "int8", 12: "uint8", 13: "int32", 15: "int16", 16: "uint16"}
DTYPES = {code: name for name, code in DTYPE_CODES.items()} | _QUANTIZED
NOT_NUMERIC = {7: "text", 20: "resource", 21: "variant"}


def dtype_of(path: str, name: str, code: int) -> str:
    if code not in DTYPES:
        raise SourceError(
            f"{path}: {name!r} has the unknown dtype {code}. "
            "If the file is not damaged, upgrade binweights."
        )
    return DTYPES[code]


def shape_of(message: Any) -> Shape:
    return tuple([dim.size for dim in message.dim])


def box_of(path: str, name: str, piece: Any, shape: Shape) -> tuple[Shape, Shape]:
    """The start and shape of a Slice of a tensor. An extent with no length is a whole axis."""
    if len(piece.extent) != len(shape):
        raise damaged(path, f"a slice of {name!r} has the wrong number of axes")
    sizes = (
        extent.length if extent.HasField("length") and extent.length != -1 else whole
        for extent, whole in zip(piece.extent, shape, strict=True)
    )
    return tuple(extent.start for extent in piece.extent), tuple(sizes)


def check_version(path: str, version: Any) -> None:
    if version.min_consumer > 1:
        raise SourceError(f"{path}: this checkpoint version is too new. Upgrade binweights.")
