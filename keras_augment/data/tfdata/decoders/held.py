"""Picks a group's rows from the values that lie in memory, inside a graph."""

from typing import Any

import tensorflow as tf

from keras_augment.backend import ALIGNMENT, Tensor
from keras_augment.data.codecs.held import Held, HeldImages
from keras_augment.data.tfdata.columns import Column, Fixed, Images, Varying
from keras_augment.data.tfdata.decoders.group import Group, column, once_for_each
from keras_augment.data.tfdata.tensors import lent, on_host


@once_for_each
def _tensors(field: Held) -> tuple[Any, Tensor, Tensor]:
    values = field.values
    may_share = values.size and values.dtype != object and not values.ctypes.data % ALIGNMENT
    # Before it starts, tf.data makes a dummy of each tensor that a dataset refers to, at its
    # full size. Wrapped in an Optional, the values count as a scalar.
    with tf.init_scope(), tf.device("CPU"):
        wrapped = tf.experimental.Optional.from_value((lent if may_share else on_host)(values))
    return wrapped, on_host(field.starts), on_host(field.shapes)


def rows_of(field: Held, rows: Tensor, key: str = "") -> Varying:
    wrapped, starts, shapes = _tensors(field)
    places = tf.gather(starts, rows), tf.gather(shapes, rows)
    return Varying(wrapped.get_value(), *places, field.shape, key)


@column.register
def _held(field: Held, group: Group) -> Column:
    key = next((key for key, each in group.format.fields.items() if each is field), "")
    pixels = varying = rows_of(field, group.data, key)
    if None not in field.shape:
        whole = tf.constant([len(field.shapes), *field.shape], tf.int64)
        pixels = Fixed(tf.gather(tf.reshape(varying.values, whole), group.data))  # type: ignore[assignment]
    return _Decoded(pixels, varying) if isinstance(field, HeldImages) else pixels


class _Decoded(Images):
    """Holds images or masks that are already decoded. `places` says where they lie in the cache."""

    def __init__(self, pixels: Column, places: Varying) -> None:
        self._pixels, self._places = pixels, places
        self.in_memory = places
        self.sizes = tf.cast(places.shapes[:, -3:-1], tf.int32)
        self.dtype = places.values.dtype.name

    def row(self, number: Tensor) -> Tensor:
        return self._places.row(number)

    def _stacked(self, count: Tensor) -> Tensor:
        return self._pixels.stacked()
