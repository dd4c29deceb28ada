"""Protobuf message classes, made from a short schema so that no generated code is needed."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

__all__ = ["DecodeError", "messages"]

_Field = descriptor_pb2.FieldDescriptorProto


def messages(schema: dict[str, str]) -> dict[str, Any]:
    """Each message is "number name type, ...", where "*" before a type means repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="schema", syntax="proto2")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field in fields.split(","):
            number, field_name, kind = field.split()
            label = _Field.LABEL_REPEATED if kind.startswith("*") else _Field.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            added = message.field.add(name=field_name, number=int(number), label=label)
            if kind in schema:
                added.type, added.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema
    }
