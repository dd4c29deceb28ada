"""TensorFlow's messages and dtype codes, as far as weights need them."""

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
