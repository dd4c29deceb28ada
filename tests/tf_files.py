"""Checkpoints and graphs from TensorFlow's own writers, and tables that it would never write."""

import struct

import numpy as np

import binweights as bw
from binweights.sources.wire import encode_varint, varint
from support import need


def read(path, **options):
    with bw.open(path, **options) as weights:
        return dict(weights)


def roles(path, **options):
    with bw.open(path, **options) as weights:
        return {name: weights.info(name).role for name in weights}


def slice_spec(shape, box):
    """TensorFlow's text for the part of a tensor that the slices in `box` take."""
    extents = ["-" if s.start is None else f"{s.start},{s.stop - s.start}" for s in box]
    return f"{' '.join(map(str, shape))} {':'.join(extents)}"


def write_slices(prefix, name, values, boxes):
    need("tensorflow").raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=[name] * len(boxes),
        shape_and_slices=[slice_spec(values.shape, box) for box in boxes],
        tensors=[values[box] for box in boxes],
    )
    return prefix


def write_v1(path, tensors, specs=None):
    need("tensorflow").raw_ops.SaveSlices(
        filename=str(path),
        tensor_names=list(tensors),
        shapes_and_slices=specs or [""] * len(tensors),
        data=list(tensors.values()),
    )
    return path


def write_graph(path, constants):
    """Each constant is an array or a TensorProto."""
    tf = need("tensorflow")
    graph = tf.compat.v1.GraphDef()
    for name, values in constants.items():
        proto = tf.make_tensor_proto(values) if isinstance(values, np.ndarray) else values
        graph.node.add(name=name, op="Const").attr["value"].tensor.CopyFrom(proto)
    path.write_bytes(graph.SerializeToString())
    return path


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def block(entries):
    data = b"".join(
        b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value
        for key, value in entries
    )
    return data + struct.pack("<II", 0, 1)


def table(data_block, snappy=False):
    """A table around one block, with true checksums whatever the block holds."""
    import cramjam

    data = bytearray()

    def add(content, kind=b"\0"):
        handle = encode_varint(len(data)) + encode_varint(len(content))
        data.extend(content + kind + struct.pack("<I", masked_crc(content + kind)))
        return handle

    first = (
        add(bytes(cramjam.snappy.compress_raw(data_block)), b"\1") if snappy else add(data_block)
    )
    footer = add(block([])) + add(block([(b"\xff", first)]))
    return bytes(data) + footer.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def only_block(path):
    """The block of entries in a small table that TensorFlow wrote."""
    data = path.read_bytes()
    return data[: varint(data, len(data) - 48)[0] - 5]  # Up to the metaindex, less a trailer.
