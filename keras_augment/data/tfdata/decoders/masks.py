"""Decodes PNG segmentation masks to class indices, inside a graph."""

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.images import PNG, PNG_BITS
from keras_augment.data.codecs.mask_classes import COLOR_WEIGHTS, MaskClasses
from keras_augment.data.tfdata.columns import Images
from keras_augment.data.tfdata.decoders import png
from keras_augment.data.tfdata.loops import require, when


class Masks(Images):
    """Decodes PNG masks to (height, width, 1). They must have the `sizes` of their images.

    `dtype` is one that holds the stored values. With a `table`, those are looked up in it.
    """

    def __init__(
        self, data: Tensor, dtype: str, sizes: Tensor, table: MaskClasses | None = None
    ) -> None:
        self.sizes, self.dtype = sizes, table.dtype if table else dtype
        self._is_wide, self._table = dtype != "uint8", table
        heads = png.first_bytes(data)
        self._bits, self._kinds = tf.cast(heads[:, PNG_BITS], tf.int32), heads[:, png.KIND]
        is_sound = tf.reduce_all(png.sizes(heads) == tf.cast(sizes, tf.int64), 1)
        is_sound &= (tf.strings.substr(data, 0, 3) == PNG) & (self._is_wide | (self._bits <= 8))
        self._data = require(data, is_sound)

    def row(self, number: Tensor) -> Tensor:
        if self._table is None:
            return tf.cast(self._values(number), self.dtype)
        if self._table.by_color:
            stored = _decoded(tf.gather(self._data, number), 3, "uint8")
            codes = sum(stored[..., c : c + 1] * weight for c, weight in enumerate(COLOR_WEIGHTS))
        else:
            codes = self._values(number)
        values, flat = tf.constant(self._table.values), tf.reshape(codes, [-1])
        places = tf.minimum(tf.searchsorted(values, flat), len(self._table.values) - 1)
        places = require(places, tf.gather(values, places) == flat)
        classes = tf.gather(tf.constant(self._table.classes, self.dtype), places)
        return tf.ensure_shape(tf.reshape(classes, tf.shape(codes)), (None, None, 1))

    def _values(self, number: Tensor) -> Tensor:
        data, bits, kind = (
            tf.gather(part, number) for part in (self._data, self._bits, self._kinds)
        )
        stored, top = ("uint16", 65535) if self._is_wide else ("uint8", 255)

        def color() -> Tensor:
            file = when(kind == 3, lambda: png.with_identity_palette(data), data)
            rgb = _decoded(file, 3, stored)
            return require(rgb[..., :1], rgb == rgb[..., :1])

        is_gray = kind % 4 == 0
        levels = when(is_gray, lambda: _decoded(data, 1, stored), tf.zeros((0, 0, 1), tf.int32))
        levels = tf.ensure_shape(when(~is_gray, color, levels), (None, None, 1))
        stretch = top // (2 ** tf.where(kind == 3, 8, bits) - 1)  # the decoder fills the range
        return levels // stretch


def _decoded(file: Tensor, channels: int, dtype: str) -> Tensor:
    return tf.cast(tf.io.decode_png(file, channels, dtype), tf.int32)
