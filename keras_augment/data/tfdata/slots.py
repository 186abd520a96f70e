"""Pads a batch's boxes, and all that has a row for each box, to one number of slots."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.reading.slots import SLOT_COUNTS, Slots, too_many_boxes
from keras_augment.data.tfdata.columns import padding_for
from keras_augment.data.tfdata.loops import require
from keras_augment.targets.regions import MEMBERS


def wanted(slots: Slots, present: Tensor) -> Tensor:
    """Does what `Slots.wanted` does, for a batch whose fullest image has `present` boxes."""
    if slots.most is None:
        return _rounded_up(present)
    count = tf.constant(slots.most) if slots.fixed else tf.minimum(_rounded_up(present), slots.most)
    cause = tf.strings.format(too_many_boxes("{}", slots.most), present)
    return require(count, present <= slots.most, cause)


def padded(
    arrays: Mapping[str, Tensor], names: Sequence[str], axis: int, count: Tensor, known: int | None
) -> Arrays:
    """Gives the arrays of these names `count` slots, which may be `known` beforehand."""
    results = dict(arrays)
    for name in arrays.keys() & names:
        array, shape = arrays[name], list(arrays[name].shape)
        amounts = [[0, 0] for _ in shape]
        amounts[axis][1], shape[axis] = count - tf.shape(array)[axis], known
        if name == MEMBERS:  # whose lists are rounded up too, since XLA compiles for each length
            amounts[-1][1] = _rounded_up(tf.shape(array)[-1]) - tf.shape(array)[-1]
        array = tf.pad(array, amounts, constant_values=padding_for(name, array.dtype))
        results[name] = tf.ensure_shape(array, shape)
    return results


def _rounded_up(count: Tensor) -> Tensor:
    return tf.gather(SLOT_COUNTS, tf.searchsorted(SLOT_COUNTS, [count])[0])
