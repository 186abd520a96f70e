"""Defines the protocol buffers that TFRecords hold, so that reading them needs no TensorFlow."""

import functools
from typing import Any

import numpy as np

from keras_augment.libraries import descriptor_pb2, message_factory

NOT_AN_EXAMPLE = "it is not a tf.train.Example whose features have the types of the first records'."
LISTS = {"string": "bytes_list", "int64": "int64_list", "float32": "float_list"}  # by kind

# Each field's name, number and type. A * marks a list, and a | one of several alternatives.
# "Example" is TensorFlow's SequenceExample. Without feature lists, that is stored like an Example.
_MESSAGES = {
    "Bytes": ["value 1 *bytes"],
    "Floats": ["value 1 *float"],
    "Integers": ["value 1 *int64"],
    "Feature": ["bytes_list 1 |Bytes", "float_list 2 |Floats", "int64_list 3 |Integers"],
    "Features": ["feature 1 *Features.FeatureEntry"],
    "Features.FeatureEntry": ["key 1 string", "value 2 Feature"],
    "Steps": ["feature 1 *Feature"],
    "Lists": ["feature_list 1 *Lists.FeatureListEntry"],
    "Lists.FeatureListEntry": ["key 1 string", "value 2 Steps"],
    "Example": ["context 1 Features", "feature_lists 2 Lists"],
    "Side": ["size 1 int64"],
    "Shape": ["dim 2 *Side"],
    "Tensor": ["dtype 1 int32", "tensor_shape 2 Shape", "tensor_content 4 bytes"],
}
_DTYPES = {
    1: "f4",
    2: "f8",
    3: "i4",
    4: "u1",
    5: "i2",
    6: "i1",
    9: "i8",
    10: "?",
    17: "u2",
    19: "f2",
}


@functools.cache
def message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    made: dict[str, Any] = {}
    for path, fields in _MESSAGES.items():
        outer, _, name = path.rpartition(".")
        made[path] = message = (made[outer].nested_type if outer else file.message_type).add()
        message.name, message.options.map_entry = name, bool(outer)
        for field_name, number, marked in map(str.split, fields):
            field, kind = message.field.add(name=field_name, number=int(number)), marked.strip("*|")
            field.label = field.LABEL_REPEATED if "*" in marked else field.LABEL_OPTIONAL
            field.type = getattr(field, f"TYPE_{kind.upper() if kind.islower() else 'MESSAGE'}")
            if kind in _MESSAGES:
                field.type_name = f".{kind}"
            if "|" in marked:
                field.oneof_index = 0
        if "|" in fields[0]:
            message.oneof_decl.add(name="kind")
    return dict(message_factory.GetMessages([file]))


def parsed(kind: str, data: bytes) -> Any:
    """Returns the message, or None if the bytes hold none of this kind."""
    message_class = message_classes()[kind]
    try:
        return message_class.FromString(data)
    except Exception:  # protobuf's DecodeError, and UnicodeDecodeError for a key
        return None


def tensor_in(data: bytes) -> np.ndarray | None:
    """Reads the output of `tf.io.serialize_tensor`. Returns None for any other bytes."""
    tensor = parsed("Tensor", data)
    if tensor is None or tensor.dtype not in _DTYPES or not tensor.tensor_content:
        return None
    try:
        values = np.frombuffer(tensor.tensor_content, _DTYPES[tensor.dtype])
        return values.reshape([side.size for side in tensor.tensor_shape.dim])
    except ValueError:
        return None
