"""Reads a table of decoded records as a source reads its files."""

from functools import partial
from typing import Any

import numpy as np

from keras_augment.backend import Tensor
from keras_augment.data.cache.table import Stored, Table
from keras_augment.data.core.index import Index, ListedIndex, Sizes
from keras_augment.data.core.reader import Reader, on_host
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.columns import (
    CLASS_MASKS,
    Column,
    Deferred,
    Fixed,
    Images,
    Offer,
    Varying,
)
from keras_augment.data.tfdata.decoders.instances import class_dtype_for, with_masks


class CacheIndex(ListedIndex):
    """Lists the rows of a table. They keep their ids in `origin`, and so their random draws."""

    def __init__(self, table: Table, origin: Index) -> None:
        self.take_after(origin, table.ids)
        self._skipped = table.skipped
        self.sizes = Sizes.of(table.columns["images"].shapes[:, -3:-1], certain=True)

    def lost(self) -> int:
        return self._skipped


class CacheDecoder:
    """Makes columns from rows of a table that holds the records of `origin`."""

    def __init__(self, table: Table, origin: Reader) -> None:
        element, self._usual = origin.element_spec(None, origin.keys.stored), origin.keys.usual
        self._keys = {name: _Key(table.columns[name], name, s.shape) for name, s in element.items()}
        self._class_dtype, self._lacks_masks = class_dtype_for(None), origin.index.lacks_masks
        if CLASS_MASKS in self._usual:
            self._class_dtype = origin.element_spec(None, [CLASS_MASKS])[CLASS_MASKS].dtype.name

    def __call__(self, rows: Tensor) -> Offer:
        offer: Offer = {
            name: Deferred(partial(key.column, rows), on_request=name not in self._usual)
            for name, key in self._keys.items()
        }
        return with_masks(offer, self._class_dtype, self._lacks_masks)


class _Key:
    """Holds the arrays of one key, laid out so that any rows are quick to pick."""

    def __init__(self, stored: Stored, name: str, origin_shape: Any) -> None:
        self._is_image, shapes = name in ("images", CLASS_MASKS), stored.shapes
        self._name = name
        alike = (shapes == shapes[0]).all(axis=0)
        if not self._is_image:  # targets keep their shapes, so that they are padded as before
            alike = np.array([side is not None for side in origin_shape], bool)
        self._shape = [
            int(side) if same else None for side, same in zip(shapes[0], alike, strict=True)
        ]
        # Before it starts, tf.data makes a dummy of each tensor that a dataset refers to, at its
        # full size. Wrapped in an Optional, the values count as a scalar.
        with tf.init_scope(), tf.device("CPU"):
            self._wrapped = tf.experimental.Optional.from_value(stored.values)
        self._shapes = on_host(shapes)
        self._starts = on_host(np.cumsum(shapes.prod(axis=1)) - shapes.prod(axis=1))

    def column(self, rows: Tensor) -> Column:
        values, shapes = self._wrapped.get_value(), tf.gather(self._shapes, rows)
        starts = tf.gather(self._starts, rows)
        varying = Varying(values, starts, shapes, self._shape, self._name)
        column: Column = varying
        if None not in self._shape:
            whole = np.array([len(self._shapes), *self._shape], "int64")
            column = Fixed(tf.gather(tf.reshape(values, whole), rows))
        return _Decoded(column, varying) if self._is_image else column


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
