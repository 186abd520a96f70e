"""Has Python raise the error for a record that a graph has failed on."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.core.fields import Record
from keras_augment.data.core.index import (
    FILE,
    ListedIndex,
    PickedStream,
    Segment,
    Size,
    StreamedIndex,
)
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata import python
from keras_augment.data.tfdata.decoders.encoded import reads_webp
from keras_augment.data.tfdata.loops import when
from keras_augment.data.tfdata.reading import file_names
from keras_augment.data.tfdata.relay import BROKEN
from keras_augment.data.tfdata.streams import MISCOUNTED


def raise_for(reader: Reader, ids: Tensor, data: Tensor, size: Size | None) -> Any:
    """An operation that fails for the first of these records, unless it now reads."""

    def ask() -> Tensor:
        answer = functools.partial(_answer, reader, size)
        return tf.reshape(python.call(answer, [ids[0], data[0]], tf.bool), [])

    settled = when(python.is_present() & (tf.size(ids) > 0), ask, tf.size(ids) == 0)

    step = reader.index.ids_per_file
    place = [tf.gather(file_names(reader.index), ids[:1] // step)]
    place += [", at or near record ", tf.as_string(ids[:1] % step)] * (step > 1)
    message = tf.strings.join([*place, ": it cannot be read. source.verify() says why."])
    return tf.raw_ops.Assert(condition=settled, data=[message])


def _answer(reader: Reader, size: Size | None, id_: Any, data: Any) -> bool:
    """Raises for a damaged record."""
    if problem := _problem(reader, int(id_), data, size):
        raise Damaged([problem])
    return True


def _problem(reader: Reader, id_: int, data: Any, size: Size | None) -> Problem | None:
    """Asks the codecs, and then looks for what only a graph fails on."""
    index, data = reader.index, np.asarray(data, object).item()
    if isinstance(index, StreamedIndex) and data == MISCOUNTED:
        raise index.miscount()
    if isinstance(index, ListedIndex):
        data = index.data_at(id_, data)
    elif index.needs_python:  # the graph has only what was packed of it
        origin: Any = index.origin if isinstance(index, PickedStream) else index
        _, data = next(origin.items_of(Segment(*divmod(id_, FILE), 1)))
    elif isinstance(index, StreamedIndex) and data == BROKEN:
        return index.damage_in(id_ // FILE)

    def check(record: Record) -> None:
        if size and (own := record["images"].shape[-3:-1]) != size:
            raise ValueError(
                "the image is {}x{}, but others are {}x{}. To batch them, add a crop or resize to "
                "the pipeline.".format(*own, *size)
            )
        record.arrays()
        stored = record.format.images.undecoded(record)
        if isinstance(stored, bytes) and stored.startswith(b"RIFF") and not reads_webp():
            raise ValueError(
                "it is a WebP image, which this TensorFlow cannot decode. Upgrade TensorFlow."
            )

    return reader.attempt(id_, data, check)
