"""Parses serialized records, for a `TFRecordSource` that is called as a layer."""

from typing import Any

import tensorflow as tf

from keras_augment.data.core.fields import Format, Record
from keras_augment.data.tfdata.columns import stack
from keras_augment.data.tfdata.decoders.group import Group
from keras_augment.targets.table import unflatten


@tf.autograph.experimental.do_not_convert
def parsed(serialized: Any, format: Format) -> dict[str, Any]:
    serialized = tf.convert_to_tensor(serialized)
    if serialized.dtype != tf.string or serialized.shape.rank not in (0, 1):
        raise ValueError(
            "TFRecordSource takes one serialized tf.train.Example, or a vector of them. "
            f"Received {serialized.dtype.name} of shape {serialized.shape}."
        )
    records = tf.reshape(serialized, [-1])
    try:
        flat = stack(Group(format, records).columns(), None)
    except (tf.errors.OpError, UnicodeDecodeError):  # a message that quotes binary data is no text
        try:
            for data in records.numpy():
                Record(format, data).arrays()
        except ValueError as cause:
            raise tf.errors.InvalidArgumentError(None, None, str(cause)) from None
        raise
    if serialized.shape.rank == 0:
        return dict(unflatten({name: array[0] for name, array in flat.items()}, {}))
    count = serialized.shape[0]
    flat = {name: tf.ensure_shape(a, (count, *a.shape[1:])) for name, a in flat.items()}
    return dict(unflatten(flat, {}))
