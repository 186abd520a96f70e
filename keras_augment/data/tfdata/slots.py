"""Pads a batch's boxes, and all that has a row for each box, to one number of slots."""

from collections.abc import Collection, Mapping

import tensorflow as tf

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.reading.selection import SLOT_COUNTS, too_many_boxes
from keras_augment.data.tfdata.columns import padding_for
from keras_augment.data.tfdata.decoders.instances import with_slots
from keras_augment.data.tfdata.loops import require
from keras_augment.engine.points import BOX_LABELS, BOX_VISIBILITY, BOXES, INSTANCE_MASKS


class Slots:
    """The slots of one dataset: a given number, or else a power of two, so that few shapes occur.

    `per_object` holds the keys beside the boxes' own that have a row for each box.
    """

    def __init__(self, count: int | None, per_object: Collection[str]) -> None:
        self._count, self._keys = count, {BOXES, BOX_LABELS, BOX_VISIBILITY, *per_object}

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
        fewer = tf.minimum(_power_for(tf.shape(arrays[BOXES])[axis]), slots)
        return self._padded(arrays, axis, fewer, None)

    def _padded(
        self, arrays: Mapping[str, Tensor], axis: int, slots: Tensor, known: int | None
    ) -> Arrays:
        padded = dict(arrays)
        for name in self._keys & set(arrays):
            array, shape = arrays[name], list(arrays[name].shape)
            if name == INSTANCE_MASKS:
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
