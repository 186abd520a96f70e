"""Counts and reports the records that an epoch skips."""

from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.tfdata.functions import Dataset


class Tally:
    """A counter that a dataset writes. Unlike a variable, no distribution strategy mirrors it."""

    def __init__(self) -> None:
        with tf.init_scope(), tf.device("CPU"):
            self._table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def read(self) -> int:
        return int(self._table.lookup(tf.constant(0, tf.int64)))

    def watching(self, groups: Dataset, expected: int) -> Dataset:
        """`groups`, each led by its ids, and then an empty one, at which the count is reported."""

        def empty(spec: Any) -> Tensor:
            return tf.zeros([0, *(side or 0 for side in spec.shape[1:])], spec.dtype)

        def add(kept: Tensor, group: tuple[Any, ...]) -> tuple[Tensor, tuple[Any, ...]]:
            ids, *rest = group

            def report() -> Tensor:
                skipped = expected - kept
                words = f" of {expected} records. source.verify() lists them."
                message = tf.strings.join(["keras_augment: skipped ", tf.as_string(skipped), words])
                told = tf.cond(skipped > 0, lambda: tf.print(message), tf.no_op)
                noted = self._table.insert(tf.constant(0, tf.int64), skipped)
                with tf.control_dependencies([told, noted]):
                    return tf.identity(ids)

            checked = tf.cond(tf.size(ids) == 0, report, lambda: ids)
            return kept + tf.size(ids, tf.int64), (checked, *rest)

        end = tf.data.Dataset.from_tensors(tf.nest.map_structure(empty, groups.element_spec))
        return groups.concatenate(end).scan(tf.constant(0, tf.int64), add)
