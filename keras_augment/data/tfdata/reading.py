"""Gives a source's reader what a graph needs of it: columns, their specs, and all the sizes."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.held import as_bytes
from keras_augment.data.core.fields import Format
from keras_augment.data.core.index import Index, Size
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata.decoders import Group
from keras_augment.data.tfdata.decoders.group import once_for_each
from keras_augment.data.tfdata.tensors import on_host


@once_for_each
def file_names(index: Index) -> Tensor:
    return on_host(as_bytes(index.files))


def group_of(reader: Reader, ids: Tensor, data: Tensor) -> Group:
    def places() -> Tensor:
        step = reader.index.ids_per_file
        files = tf.gather(file_names(reader.index), ids // step)
        files = tf.strings.regex_replace(files, r".*[/\\]", "")
        return tf.strings.join([files, ":", tf.as_string(ids % step)])

    return Group(reader.format, data, places)


def specs_of(format: Format, keys: Iterable[str], size: Size | None) -> dict[str, Any]:
    """Returns the TensorSpec of each of one record's arrays."""
    return {key: tf.TensorSpec(format[key].shape_at(size), format[key].dtype) for key in keys}
