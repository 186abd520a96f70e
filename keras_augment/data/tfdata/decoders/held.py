"""Picks a group's rows from the values that lie in memory, inside a graph."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_augment.backend import ALIGNMENT, Tensor
from keras_augment.data.codecs.held import Held, HeldImages
from keras_augment.data.tfdata.columns import Column, Fixed, Images, Varying
from keras_augment.data.tfdata.decoders.group import Group, column, once_for_each
from keras_augment.data.tfdata.tensors import lent, on_host
from keras_augment.native import regions as natively
from keras_augment.native import tensorflow_op

_COPIED_BYTES = 2**20


@once_for_each
def _tensors(field: Held) -> tuple[Any, Tensor, Tensor]:
    values, lead = field.values, _lead(field)
    # Before it starts, tf.data makes a dummy of each tensor that a dataset refers to, at its
    # full size. Wrapped in an Optional, the values count as a scalar.
    with tf.init_scope(), tf.device("CPU"):
        tensor = on_host(values) if lead is None else lent(values, lead=lead)
        wrapped = tf.experimental.Optional.from_value(tensor)
    return wrapped, on_host(field.starts + (lead or 0)), on_host(field.shapes)


def _lead(field: Held) -> int | None:
    """How many values the tensor has before the field's, to be aligned. None if it is a copy."""
    values = field.values
    lead, rest = divmod(values.ctypes.data % ALIGNMENT, values.itemsize)
    is_small = lead and values.nbytes < _COPIED_BYTES
    return None if rest or is_small or not values.size or values.dtype == object else lead


def rows_of(field: Held, rows: Tensor, key: str = "") -> Varying:
    wrapped, starts, shapes = _tensors(field)
    places = tf.gather(starts, rows), tf.gather(shapes, rows)
    return Varying(wrapped.get_value(), *places, field.shape, key)


@column.register
def _held(field: Held, group: Group) -> Column:
    key = next((key for key, each in group.format.fields.items() if each is field), "")
    varying = rows_of(field, group.data, key)
    if None in field.shape:
        return Decoded(varying, varying.stacked) if isinstance(field, HeldImages) else varying
    stack = _gathered(field, varying.values, group.data)
    return Decoded(varying, lambda: stack) if isinstance(field, HeldImages) else Fixed(stack)


def _gathered(field: Held, values: Tensor, rows: Tensor) -> Tensor:
    """Stacks arrays of one shape. Behind a lead, they are not the rows of any one tensor."""
    lead, count = _lead(field) or 0, len(field.shapes)
    if not lead:
        return tf.gather(tf.reshape(values, tf.constant([count, *field.shape], tf.int64)), rows)
    length = field.values.size // count
    if isinstance(field, HeldImages) and field.dtype != "bool" and natively.takes(rows):
        taken = tensorflow_op.take_rows(values, rows * length + lead, length)
        return tf.reshape(taken, (-1, *field.shape))
    piece = math.gcd(lead, length)
    places = (rows[:, None] * length + lead) // piece + tf.range(length // piece, dtype=tf.int64)
    pieces = tf.gather(tf.reshape(values, tf.constant([-1, piece], tf.int64)), places)
    return tf.reshape(pieces, (-1, *field.shape))


class Decoded(Images):
    """Holds images or masks that are already decoded. `places` says where they lie in memory."""

    def __init__(self, places: Varying, stack: Callable[[], Tensor]) -> None:
        self._places, self._stack = places, stack
        self.in_memory = places
        self.sizes = tf.cast(places.shapes[:, -3:-1], tf.int32)
        self.dtype = places.values.dtype.name

    def row(self, number: Tensor) -> Tensor:
        return self._places.row(number)

    def _stacked(self, count: Tensor) -> Tensor:
        with tf.control_dependencies([count]):  # which fails if the sizes differ
            return tf.identity(self._stack())
