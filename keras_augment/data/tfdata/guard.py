"""Decodes whole groups of records, and makes sure that none goes missing unnoticed.

A graph cannot catch an error, and TensorFlow's decoders do not say which record they failed on.
But a dataset can drop an element that fails. So each group is a little dataset: an attempt at the
whole group and, read only if that gives nothing, a second one that goes record by record.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.core.index import Size
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata.blame import raise_for
from keras_augment.data.tfdata.functions import (
    Dataset,
    Function,
    filtered,
    flat_mapped_in_parallel,
    mapped,
)

Work = Callable[..., Any]  # takes a group: ids, data, and maybe more, with a row for each record


def skipping(groups: Dataset, work: Work) -> Dataset:
    """`work` on each group, less the records that it fails on."""
    traced = Function(work, groups.element_spec)

    def again(group: Dataset) -> Dataset:
        sound = mapped(group, lambda *group: _where(_is_sound(traced, *group), group))
        return mapped(filtered(sound, lambda ids, *_: tf.size(ids) > 0), traced).ignore_errors()

    return _attempted(groups, traced, again)


def raising(groups: Dataset, work: Work, reader: Reader, size: Size | None) -> Dataset:
    """`work` on each group. If it fails, the error names the record and the cause."""
    traced = Function(work, groups.element_spec)

    def blame(*group: Tensor) -> tuple[Tensor, ...]:
        ids, data, *_ = _where(~_is_sound(traced, *group), group)
        with tf.control_dependencies([raise_for(reader, ids, data, size)]):
            return tuple(map(tf.identity, group))

    # If no record is to blame, the second try either works or shows TensorFlow's own error.
    return _attempted(groups, traced, lambda group: mapped(mapped(group, blame), traced))


def _attempted(groups: Dataset, work: Function, again: Callable[[Dataset], Dataset]) -> Dataset:
    def attempts(*parts: Tensor) -> Dataset:
        group = tf.data.Dataset.from_tensors(parts)
        return mapped(group, work).ignore_errors().concatenate(again(group)).take(1)

    return flat_mapped_in_parallel(groups.prefetch(2), attempts)


def _is_sound(work: Function, *group: Tensor) -> Tensor:
    """For each record, whether `work` succeeds on it alone."""
    singles = tf.data.Dataset.from_tensor_slices(tuple(part[:, None] for part in group))
    rows = tf.range(tf.size(group[0], tf.int64))
    survivors = mapped(singles, work).enumerate().ignore_errors()
    sound = survivors.reduce(rows < 0, lambda sound, item: sound | (rows == item[0]))
    return tf.ensure_shape(sound, [None])


def _where(chosen: Tensor, group: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tf.gather(part, tf.where(chosen)[:, 0]) for part in group)
