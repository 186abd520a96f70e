"""Pads a batch's boxes, and all that has a row for each box, to one number of slots."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.reading.selection import SLOT_COUNTS, too_many_boxes
from keras_augment.data.tfdata.columns import padding_for
from keras_augment.data.tfdata.decoders.instances import with_slots
from keras_augment.data.tfdata.loops import require
from keras_augment.targets.table import BUILT_IN


class Slots:
    """The slots of one dataset: a given number, or else a power of two, so that few shapes occur.

    `names` are those of the arrays that have a row for each box.
    """

    def __init__(self, count: int | None, names: Sequence[str]) -> None:
        self._count, self._names = count, names

    def wanted(self, present: Tensor) -> Tensor:
        """For a batch whose fullest image has `present` boxes."""
        if self._count is None:
            return _power_for(present)
        cause = tf.strings.format(too_many_boxes("{}", self._count), present)
        return require(tf.constant(self._count), present <= self._count, cause)

    def padded(
        self, arrays: Mapping[str, Tensor], axis: int, slots: Tensor, times: int = 1
    ) -> Arrays:
        """`times` is the factor by which mixing has multiplied the slots."""
        return self._padded(arrays, axis, slots * times, self._count and self._count * times)

    def sparingly_padded(self, arrays: Mapping[str, Tensor], axis: int, slots: Tensor) -> Arrays:
        """Only to the next power of two, since even an empty instance mask takes time."""
        fewer = tf.minimum(_power_for(tf.shape(arrays[self._names[0]])[axis]), slots)
        return self._padded(arrays, axis, fewer, None)

    def _padded(
        self, arrays: Mapping[str, Tensor], axis: int, slots: Tensor, known: int | None
    ) -> Arrays:
        padded = dict(arrays)
        for name in arrays.keys() & self._names:
            array, shape = arrays[name], list(arrays[name].shape)
            if is_bulky(name):
                array = with_slots(array, slots)
            else:
                missing = slots - tf.shape(array)[axis]
                amounts = [[0, missing if a == axis else 0] for a in range(len(shape))]
                array = tf.pad(array, amounts, constant_values=padding_for(name, array.dtype))
            shape[axis] = known
            padded[name] = tf.ensure_shape(array, shape)
        return padded


def _power_for(count: Tensor) -> Tensor:
    return tf.gather(SLOT_COUNTS, tf.searchsorted(SLOT_COUNTS, [count])[0])


def is_bulky(name: str) -> bool:
    """Whether each slot of such an array holds pixels."""
    return name in BUILT_IN and BUILT_IN[name].is_resampled
