"""Decodes clips that are stored as an image file for each frame, inside a graph."""

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.tfdata.columns import Images
from keras_augment.data.tfdata.loops import for_each, require


class Clips(Images):
    """Groups `frames` into clips of `counts` each. Stacking pads short clips with black frames."""

    def __init__(self, frames: Images, counts: Tensor) -> None:
        counts = require(tf.cast(counts, tf.int32), counts > 0)
        self._frames, self._counts, self.dtype = frames, counts, frames.dtype
        self._starts = tf.cumsum(counts, exclusive=True)
        sizes = tf.gather(frames.sizes, self._starts)
        alike = tf.repeat(sizes, counts, axis=0) == frames.sizes
        self.sizes = require(sizes, alike)

    def row(self, number: Tensor) -> Tensor:
        start, count = tf.gather(self._starts, number), tf.gather(self._counts, number)
        return for_each(lambda frame: self._frames.row(start + frame), count, self.dtype)

    def _stacked(self, count: Tensor) -> Tensor:
        def padded(number: Tensor) -> Tensor:
            missing = tf.reduce_max(self._counts) - tf.gather(self._counts, number)
            clip = self.row(number)
            padded = tf.pad(clip, [[0, missing], [0, 0], [0, 0], [0, 0]])
            return tf.ensure_shape(padded, (None, *clip.shape[1:]))

        return for_each(padded, count, self.dtype)
