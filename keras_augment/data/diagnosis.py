"""Finds out what is wrong with a record, once reading it in a graph has failed."""

from typing import Any

from keras_augment.data.core.index import FILE, Size, StreamedIndex
from keras_augment.data.core.problems import Problem
from keras_augment.data.core.reader import Reader
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.columns import stack
from keras_augment.data.tfdata.streams import BROKEN, MISCOUNTED


def decode_one(reader: Reader, id_: int, data: Any, size: Size | None = None) -> Any:
    """Decodes one record eagerly. Returns its arrays by flat key, or its `Problem`."""
    index = reader.index
    if isinstance(index, StreamedIndex) and data == MISCOUNTED:
        raise index.miscount()
    if isinstance(index, StreamedIndex) and data == BROKEN:
        return index.damage_in(id_ // FILE)
    try:
        with tf.init_scope(), tf.device("CPU"):
            arrays = stack(reader.columns(tf.constant([id_], tf.int64), tf.constant([data])), size)
    except tf.errors.OpError as error:
        return Problem(*index.place(id_), error.message)
    return {name: array.numpy()[0] for name, array in arrays.items()}


def problem_with(reader: Reader, id_: int, data: Any, size: Size | None = None) -> Problem | None:
    outcome = decode_one(reader, id_, data, size)
    return outcome if isinstance(outcome, Problem) else None
