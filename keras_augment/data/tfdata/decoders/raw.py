"""Reads images that are stored as plain numbers, inside a graph."""

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.images import Unencoded
from keras_augment.data.tfdata.columns import Images
from keras_augment.data.tfdata.decoders.channels import to_channels


def as_numbers(data: Tensor, dtype: str) -> Tensor:
    """Reads each byte string as a row of numbers, and pads the shorter rows with zeros."""
    longest = tf.maximum(tf.reduce_max(tf.strings.length(data)), tf.as_dtype(dtype).size)
    stored = "uint16" if dtype == "float16" else dtype  # for which TensorFlow has no kernel
    values = tf.io.decode_raw(data, stored, fixed_length=longest)
    return values if stored == dtype else tf.bitcast(values, dtype)


class RawImages(Images):
    """Reshapes images or clips that each lie flat at the start of a row of `values`."""

    def __init__(self, values: Tensor, shapes: Tensor, field: Unencoded) -> None:
        self._values, self._shapes, self._field = values, shapes, field
        self.sizes = tf.cast(shapes[:, -2:] if field.channels_first else shapes[:, -3:-1], tf.int32)
        self.dtype = values.dtype.name

    def row(self, number: Tensor) -> Tensor:
        shape = tf.gather(self._shapes, number)
        return self._shaped(tf.gather(self._values, number)[: tf.reduce_prod(shape)], shape, [])

    def _stacked(self, count: Tensor) -> Tensor:
        # The sizes agree. A clip with fewer frames than the others ends in zeros already.
        largest = tf.maximum(tf.reduce_max(self._shapes, 0), 0)
        return self._shaped(
            self._values, tf.concat([[tf.cast(count, tf.int64)], largest], 0), [None]
        )

    def _shaped(self, values: Tensor, shape: Tensor, lead: list[None]) -> Tensor:
        pixels = tf.ensure_shape(tf.reshape(values, shape), [*lead, *self._field.stored_shape])
        if self._field.channels_first:
            *others, channels, rows, columns = range(pixels.shape.rank)
            pixels = tf.transpose(pixels, [*others, rows, columns, channels])
        return to_channels(pixels, self._field.shape[-1] or 0, over_white=self._field.over_white)
