"""Gives a source's reader what a graph needs of it: columns, their specs, and all the sizes."""

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.held import as_bytes
from keras_augment.data.core.index import Index
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata.decoders.group import Group, once_for_each
from keras_augment.data.tfdata.relay import Relay
from keras_augment.data.tfdata.tensors import on_host


@once_for_each
def file_names(index: Index) -> Tensor:
    return on_host(as_bytes(index.files))


def group_of(reader: Reader, relay: Relay, ids: Tensor, data: Tensor) -> Group:
    def places() -> Tensor:
        step = reader.index.ids_per_file
        files = tf.gather(file_names(reader.index), ids // step)
        files = tf.strings.regex_replace(files, r".*[/\\]", "")
        return tf.strings.join([files, ":", tf.as_string(ids % step)])

    return Group(reader.format, data, places, relay.columns(ids, data))
