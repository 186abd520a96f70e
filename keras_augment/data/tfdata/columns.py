"""Defines columns, the form in which a decoder returns a group of records.

There is a column for each key, and it holds an array for each record. It does its work only when it
is asked for a row or for the whole stack. So images' sizes are known before their pixels are
decoded, and targets that nobody wants cost little.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.core.index import Size
from keras_augment.data.tfdata.loops import OfRow, for_each, require
from keras_augment.targets.table import padding

Window = tuple[Tensor, Tensor]  # pixels and their view (see `Images.windows`)
Locate = Callable[[], tuple[Tensor, Tensor | None]]  # gives boxes and shrinks (likewise)

_SMALL = 512  # values in each item of a list
_MIXED_SIZES = "The images differ in size. To batch them, add a crop or resize to the pipeline."


def padding_for(key: str, dtype: Any) -> Tensor:
    return tf.constant(padding(key, dtype.name), dtype)


class Column:
    """Holds one key's array for each record of a group."""

    def row(self, number: Tensor) -> Tensor:
        """Returns one record's array, without padding."""
        raise NotImplementedError

    def stacked(self) -> Tensor:
        """Returns all the arrays, stacked along a new first axis."""
        raise NotImplementedError


Columns = dict[str, Column]


@dataclass(frozen=True)
class Fixed(Column):
    """Holds arrays that all have one shape."""

    arrays: Tensor

    def row(self, number: Tensor) -> Tensor:
        return tf.gather(self.arrays, number)

    def stacked(self) -> Tensor:
        return self.arrays


@dataclass(frozen=True)
class Varying(Column):
    """Holds arrays of different shapes, end to end in `values`. Stacking them pads them."""

    values: Tensor
    starts: Tensor  # int64, as are the shapes
    shapes: Tensor
    known_shape: Sequence[int | None]
    key: str  # the column's key, which decides the padding
    cast_to: Any = None  # a dtype other than that of `values`

    def row(self, number: Tensor) -> Tensor:
        start, shape = tf.gather(self.starts, number), tf.gather(self.shapes, number)
        flat = tf.slice(self.values, start[None], tf.reduce_prod(shape, keepdims=True))
        flat = tf.cast(flat, self.cast_to) if self.cast_to else flat
        return tf.ensure_shape(tf.reshape(flat, shape), self.known_shape)

    def stacked(self) -> Tensor:
        largest = tf.reduce_max(self.shapes, 0)
        padding = padding_for(self.key, self.cast_to or self.values.dtype)
        # Short lists are padded without a loop, if that only adds to each record's end.
        if None not in (rest := self.known_shape[1:]) and math.prod(rest) <= _SMALL:  # type: ignore[arg-type]
            places = tf.range(tf.reduce_prod(largest))
            is_real = places < tf.reduce_prod(self.shapes, 1, keepdims=True)
            flat = tf.gather(
                self.values, (self.starts[:, None] + places) * tf.cast(is_real, tf.int64)
            )
            flat = tf.where(is_real, tf.cast(flat, padding.dtype), padding)
            arrays = tf.reshape(flat, tf.concat([tf.shape(self.starts, tf.int64), largest], 0))
            return tf.ensure_shape(arrays, (None, *self.known_shape))

        def padded(number: Tensor) -> Tensor:
            spare = largest - tf.gather(self.shapes, number)
            array = tf.pad(self.row(number), spare[:, None] * [0, 1], constant_values=padding)
            return tf.ensure_shape(array, self.known_shape)

        return for_each(padded, tf.size(self.starts), padding.dtype)


def signed(column: Column) -> Column:
    """Returns a column of unsigned integers as int64, which can be padded with -1."""
    if isinstance(column, Varying):
        return replace(column, cast_to=tf.int64)
    return Fixed(tf.cast(column.stacked(), tf.int64))


class Images(Column):
    """Holds images or masks. They are never padded, so only those of one size can be stacked."""

    sizes: Tensor  # an int32 height and width for each
    dtype: str
    on_grid = True  # whether they have the sizes of the records' main images
    in_memory: Varying | None = None  # where they lie, if they are decoded already

    def stacked(self, size: Size | None = None) -> Tensor:
        """With `size`, the result has that static size, and an image of any other is an error."""
        size = size if self.on_grid else None
        wanted = self.sizes[:1] if size is None else tf.constant([size])
        count = require(tf.shape(self.sizes)[0], self.sizes == wanted, _MIXED_SIZES)
        images = self._stacked(count)
        return images if size is None else tf.ensure_shape(images, self._shape_at(size, images))

    def _shape_at(self, size: Size, stacked: Tensor) -> tuple[int | None, ...]:
        return (*stacked.shape[:-3], *size, stacked.shape[-1])

    def _stacked(self, count: Tensor) -> Tensor:
        return for_each(self.row, count, self.dtype)

    def windows(self, locate: Locate) -> list[tuple[Tensor, OfRow]]:
        """Says how to read images for the native kernel, which needs only a box of each.

        A format that gains by that calls `locate`. It gives each row's top, left, bottom and right,
        with exclusive ends, and the largest factor by which each image may be scaled down as it is
        decoded, or None if none may.

        Returns a pair for each way of reading: the rows that are read that way, and a function of
        one such row. The function returns the source and the view of a `tensorflow_op.Job`.
        """
        every_row = tf.range(tf.shape(self.sizes)[0])
        return [(every_row, lambda number: (self.row(number)[None], (0, 0, 1)))]


def stack(columns: Mapping[str, Column], size: Size | None) -> dict[str, Tensor]:
    return {
        name: column.stacked(size) if isinstance(column, Images) else column.stacked()
        for name, column in columns.items()
    }


def tried(column: Column) -> Tensor:
    """Decodes a column to see if that fails. Of images it keeps next to nothing, to save memory."""
    if not isinstance(column, Images):
        return column.stacked()
    count = tf.shape(column.sizes)[0]
    return for_each(lambda row: tf.reduce_max(column.row(row)), count, column.dtype)
