"""Protobuf's wire format, for messages that are too large to parse whole."""


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The value at `position`, and the position after it. Raises IndexError if it has no end."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise IndexError(position)


def encode_varint(value: int) -> bytes:
    """`value` must not be negative."""
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)
